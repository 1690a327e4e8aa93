package vet

import (
	"maps"
	"slices"
	"strings"
)

var hooks = []string{
	"OnSessionMessage", "OnSelfMessage", "OnTimerEvent", "OnSessionOpen", "OnSessionClose", "OnSessionDisconnect",
	"OnSessionResume", "OnNewLeadershipTermEvent", "OnInit", "OnStart", "OnTakeSnapshot", "OnQuery", "OnTerminate",
	"OnAppVersionChange", "OnSessionTakeover",
	"OnConfigCheck", "OnConfigChange",
}

// A program joins summaries, and loads each when it is first needed.
type program struct {
	load      func(path string) (*summary, error) // nil for a package that has none
	err       error                               // of the first load that failed
	summaries map[string]*summary
	types     map[string]concreteType
	into      map[string][]edge // how functions and dynamic types come to a node, without dynamic calls
	calls     map[string]*call  // by node
}

// An edge is a flow into some node, that happens when a function runs.
type edge struct {
	from  []string
	in    string
	fresh bool
}

// checkProgram examines the services in the user's own packages.
func checkProgram(own []string, load func(path string) (*summary, error)) (Report, error) {
	p := &program{
		load: load, summaries: map[string]*summary{}, types: map[string]concreteType{},
		into: map[string][]edge{}, calls: map[string]*call{},
	}
	var services []serviceType
	for _, path := range own {
		if s := p.summary(path); s != nil {
			services = append(services, s.Services...)
		}
	}
	var report Report
	for _, service := range services {
		report.Services = append(report.Services, display(service.Name))
		for _, hook := range hooks {
			if root := p.function(service.Hooks[hook]); root != nil {
				w := newWalk(p, service, root)
				// No state or output follows OnTerminate, so it may release what is outside.
				if hook != "OnTerminate" {
					report.Findings = append(report.Findings, w.hazards()...)
					report.Findings = append(report.Findings, w.loggedValues()...)
				}
				report.Findings = append(report.Findings, w.taints(hook)...)
			}
		}
		// A factory may read its configuration, but what it takes from the clock or from chance is state that differs.
		for _, factory := range service.Factories {
			for _, f := range newWalk(p, service, p.function(factory)).hazards() {
				if f.Kind == kinds[clock].name || f.Kind == kinds[random].name {
					report.Findings = append(report.Findings, f)
				}
			}
		}
	}
	report.Findings = distinct(report.Findings)
	return report, p.err
}

func (p *program) summary(path string) *summary {
	if s, tried := p.summaries[path]; tried {
		return s
	}
	s, err := p.load(path)
	if err != nil && p.err == nil {
		p.err = err
	}
	p.summaries[path] = s
	if s == nil {
		return nil
	}
	maps.Copy(p.types, s.Types)
	for _, id := range slices.Sorted(maps.Keys(s.Functions)) {
		for _, f := range s.Functions[id].Flows {
			p.into[f.To] = append(p.into[f.To], edge{f.From[dispatch], id, f.Fresh})
		}
		for _, c := range s.Functions[id].Calls {
			p.calls[c.Node] = c
			for i, arg := range c.Args {
				if node := parameterNode(c.Callee, i); c.Callee != "" && len(arg[dispatch]) > 0 {
					p.into[node] = append(p.into[node], edge{from: arg[dispatch], in: id})
				}
			}
		}
	}
	return s
}

// function is nil if id has no summary.
func (p *program) function(id string) *function {
	path, _ := splitID(id)
	if s := p.summary(path); s != nil {
		if f := s.Functions[id]; f != nil {
			return f
		}
	}
	return nil
}

// hasEffects says whether a call of id may change anything that it did not allocate.
func (p *program) hasEffects(id string, seen map[string]bool) bool {
	if seen[id] {
		return false
	}
	seen[id] = true
	f := p.function(id)
	if f == nil {
		return !pure.MatchString(id)
	}
	return f.Effects || slices.ContainsFunc(f.Calls, func(c *call) bool {
		// A mutator's write is in Effects, unless it is to something local.
		return c.Callee != "" && !mutators.MatchString(c.Callee) && p.hasEffects(c.Callee, seen)
	})
}

func (p *program) sorts(h handover) bool {
	f := p.function(h.Callee)
	return f != nil && slices.Contains(f.Sorts, h.Part)
}

func isOwnParameter(node, function string) bool { return strings.HasPrefix(node, function+"#p") }
