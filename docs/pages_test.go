package docs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// page is a Markdown file. Its path is relative to this directory, and its prose is all that is outside its blocks.
type page struct {
	path   string
	prose  string
	blocks []block
}

// block is a fenced code block. Its kind is the words after the opening fence.
type block struct {
	place, kind, text string
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	p := page{path: path}
	var prose strings.Builder
	var open *block
	for i, line := range strings.Split(read(t, path), "\n") {
		kind, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && open == nil:
			open = &block{place: fmt.Sprintf("%s:%d", filepath.Base(path), i+1), kind: kind}
		case isFence:
			p.blocks = append(p.blocks, *open)
			open = nil
		case open != nil:
			open.text += line + "\n"
		default:
			require.NotRegexp(t, `^(~~~|\t)`, line, "%s:%d: put code between backtick fences, so that it is checked", path, i+1)
			prose.WriteString(line + "\n")
		}
	}
	require.Nil(t, open, "a block is not closed")
	p.prose = prose.String()
	return p
}

func allPages(t *testing.T) (pages []page) {
	t.Helper()
	paths, err := filepath.Glob("*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range append(paths, "../README.md", "../CHANGELOG.md") {
		pages = append(pages, readPage(t, path))
	}
	return pages
}

var (
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)]*)\)`)
)

// anchors are those that GitHub gives the headings.
func (p page) anchors() (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(p.prose, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

// links leaves out those to the web.
func (p page) links() (targets []string) {
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.prose, ""), -1) {
		if !strings.HasPrefix(match[1], "https://") {
			targets = append(targets, match[1])
		}
	}
	return targets
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, p := range allPages(t) {
		for _, target := range p.links() {
			file, anchor, _ := strings.Cut(target, "#")
			path := p.path
			if file != "" {
				path = filepath.Join(filepath.Dir(p.path), file)
			}
			_, err := os.Stat(path)
			if assert.NoError(t, err, "%s links to %s", p.path, target) && anchor != "" {
				assert.Contains(t, readPage(t, path).anchors(), anchor, "%s links to %s", p.path, target)
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	listed := readPage(t, "README.md").links()
	for _, p := range allPages(t) {
		if filepath.Dir(p.path) == "." && p.path != "README.md" {
			assert.Contains(t, listed, p.path)
		}
	}
}
