// Keeps the page up to date in place. A reload would lose the keyboard's focus, and on a node that is gone, the links too.
const interval = 2000, patience = 4000, root = document.documentElement;
let title = document.title;

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  if (old.nodeType !== Node.ELEMENT_NODE) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const {name, value} of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const olds = [...old.childNodes], freshes = [...fresh.childNodes];
  freshes.forEach((child, i) => olds[i] ? patch(olds[i], child) : old.append(child));
  olds.slice(freshes.length).forEach(child => child.remove());
}

async function refresh() {
  try {
    const response = await fetch(location.origin + location.pathname, {signal: AbortSignal.timeout(patience)});
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    // A node that is starting again knows no members, and the links to them are worth more.
    const known = page => page.getElementById("members") !== null;
    if (!response.ok || (known(document) && !known(fresh))) throw new Error("no status");
    const focused = document.activeElement?.id;
    patch(document.getElementById("page"), fresh.getElementById("page"));
    if (focused) document.getElementById(focused)?.focus({preventScroll: true});
    document.title = title = fresh.title;
    root.className = "live";
  } catch {
    document.title = "Out of date · " + title.slice(title.indexOf(" · ") + 3);
    root.className = "stale";
  }
  setTimeout(refresh, interval);
}

root.className = "live";
setTimeout(refresh, interval);
