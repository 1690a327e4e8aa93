package vet

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"go/token"
	"maps"
	"slices"

	"golang.org/x/tools/go/analysis"
)

// Analyzer reports on the services that a package declares, and on what it adds to those that it imports.
var Analyzer = &analysis.Analyzer{
	Name:      "lockstep",
	Doc:       "report code that a ClusteredService's hooks reach and that may differ between replicas",
	Run:       analyze,
	FactTypes: []analysis.Fact{new(summaryFact)},
}

// summaryFact covers a package and all that it depends on, since a package's facts reach only its direct importers.
type summaryFact struct {
	Packages map[string]encodedSummary
	Reported map[string]bool
}

type encodedSummary struct {
	Gob      []byte
	Library  bool
	Services bool
}

func (*summaryFact) AFact() {}

func analyze(pass *analysis.Pass) (any, error) {
	path := pass.Pkg.Path()
	inModule := pass.Module != nil && pass.Module.Path != "" && pass.Module.Path != "std"
	if !inModule && path != "command-line-arguments" || !hasSummary(path) {
		return nil, nil
	}
	known := &summaryFact{map[string]encodedSummary{}, map[string]bool{}}
	for _, imported := range pass.Pkg.Imports() {
		if fact := new(summaryFact); pass.ImportPackageFact(imported, fact) {
			maps.Copy(known.Packages, fact.Packages)
			maps.Copy(known.Reported, fact.Reported)
		}
	}
	library := inModule && pass.Module.Version != "" || path == canonicalPath
	own := summarize(unit{pass.Fset, pass.Files, pass.Pkg, pass.TypesInfo, library, func(path string) bool {
		_, ok := known.Packages[path]
		return ok
	}})
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(own); err != nil {
		return nil, fmt.Errorf("encoding the summary of %s: %w", path, err)
	}
	known.Packages[path] = encodedSummary{encoded.Bytes(), library, len(own.Services) > 0}

	findings, err := known.check()
	if err != nil {
		return nil, err
	}
	if !library {
		for _, at := range own.BadIgnores {
			findings = append(findings, newFinding(badIgnore, "this comment", at, nil))
		}
	}
	for _, f := range findings {
		if !known.Reported[f.key()] {
			known.Reported[f.key()] = true
			pass.Report(analysis.Diagnostic{Pos: posOf(pass.Fset, f.Position), Category: f.Kind, Message: f.message()})
		}
	}
	pass.ExportPackageFact(known)
	return nil, nil
}

func (k *summaryFact) check() ([]Finding, error) {
	var own []string
	services := false
	for _, path := range slices.Sorted(maps.Keys(k.Packages)) {
		if !k.Packages[path].Library {
			own = append(own, path)
			services = services || k.Packages[path].Services
		}
	}
	if !services {
		return nil, nil
	}
	report, err := checkProgram(own, func(path string) (*summary, error) {
		encoded, ok := k.Packages[path]
		if !ok {
			return nil, nil
		}
		s := new(summary)
		return s, gob.NewDecoder(bytes.NewReader(encoded.Gob)).Decode(s)
	})
	return report.Findings, err
}

// posOf makes a Pos for a position that may lie in another package, whose files the set does not have.
func posOf(fset *token.FileSet, p token.Position) token.Pos {
	file := fset.AddFile(p.Filename, -1, 1)
	file.AddLineColumnInfo(0, p.Filename, p.Line, p.Column)
	return file.Pos(0)
}
