// Package docs has no code. Its tests hold the README, the changelog and the pages in this directory to the product.
//
// The words after a code block's opening fence say how it is checked, and any other words fail the test:
//
//	go                 It is an excerpt of snippets_test.go.
//	go PATH            It is an excerpt of that file of the repository.
//	go PATH save       It is that whole file, and is saved under its base name for the page's script.
//	yaml node, client  The real loader takes it.
//	yaml access        The same, as the access section of a node's config.
//	yaml kubernetes    Each pod's config and environment load.
//	yaml prometheus    It is YAML. A metric that any page names must exist.
//	env                Both loaders take these variables.
//	sh, ini systemd    The shell parses it, and Lockstep's programs have its subcommands and flags.
//	sh run             The same, and it is part of the page's script, which runs in an empty directory.
//	sh demo            The same, and the script runs beside the cluster that operations.md starts.
//	csv NAME save      It is saved for the page's script.
//	text printed       The page's script prints these lines.
//	text               It is sample output or a diagram, and is not checked.
//
// Whatever needs the programs to be built is behind the build tag "shell": go test -tags shell ./docs
//
// Two tables are checked elsewhere, by tests that need their packages' unexported parts: the kinds in vet.md, and the
// planted bugs in determinism.md.
package docs
