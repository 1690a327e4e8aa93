package power

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"text/tabwriter"
)

// harm is what happens at an operation.
type harm string

const (
	cutOne  harm = "cut of one node"
	cutAll  harm = "cut of all nodes"
	ioError harm = "I/O error"
)

// injection is one harm that was done.
type injection struct {
	harm harm
	site site
	torn bool
}

// Coverage counts injections over many seeds, and steers them to the sites that have had the fewest. The
// zero value is ready, and safe for concurrent use.
type Coverage struct {
	mu sync.Mutex
	// tried counts the injections at each site that has been seen, with I/O errors apart.
	tried map[target]map[*stack]int
	// survived holds those of the seeds that have passed.
	survived []injection
}

type target struct {
	phase   phase
	ioError bool
}

// wants decides whether to strike at a site, and if so counts that. The odds let an injection pass over many
// operations, or it would never get beyond the first few of a phase.
func (c *Coverage) wants(h harm, s site, random *rand.Rand) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := target{s.phase, h == ioError}
	if c.tried == nil {
		c.tried = map[target]map[*stack]int{}
	}
	if c.tried[key] == nil {
		c.tried[key] = map[*stack]int{}
	}
	sites, total := c.tried[key], 0
	sites[s.stack] += 0
	for _, count := range sites {
		total += count
	}
	odds := 4 * len(sites)
	if count := sites[s.stack]; count == 0 {
		odds = 2
	} else if count*len(sites) <= total {
		odds = 2 + len(sites)/4
	}
	if random.IntN(odds) > 0 {
		return false
	}
	sites[s.stack]++
	return true
}

func (c *Coverage) add(injections []injection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.survived = append(c.survived, injections...)
}

// Report is a table of what was survived, and an error if some phase has had no cut.
func (c *Coverage) Report() (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var text strings.Builder
	var missed []phase
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "phase\tcuts of one\tcuts of all\twith a torn write\tI/O errors\tsites cut\tsites seen\t")
	var sum [6]int
	for _, p := range phases {
		counts, torn, cut := map[harm]int{}, 0, map[*stack]bool{}
		for _, b := range c.survived {
			if b.site.phase != p {
				continue
			}
			counts[b.harm]++
			if b.harm != ioError {
				cut[b.site.stack] = true
				if b.torn {
					torn++
				}
			}
		}
		if len(cut) == 0 {
			missed = append(missed, p)
		}
		fmt.Fprintf(table, "%s\t", p)
		for i, n := range [6]int{counts[cutOne], counts[cutAll], torn, counts[ioError], len(cut), len(c.tried[target{phase: p}])} {
			sum[i] += n
			fmt.Fprintf(table, "%d\t", n)
		}
		fmt.Fprintln(table)
	}
	fmt.Fprintf(table, "all\t%d\t%d\t%d\t%d\t%d\t%d\t\n", sum[0], sum[1], sum[2], sum[3], sum[4], sum[5])
	_ = table.Flush() // a Builder takes everything
	fmt.Fprintf(&text, "%d power cuts and %d I/O errors were recovered from\n", sum[0]+sum[1], sum[3])
	if len(missed) > 0 {
		return text.String(), fmt.Errorf("no power cut was survived in these phases: %v", missed)
	}
	return text.String(), nil
}
