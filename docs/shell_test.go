//go:build unix && shell

package docs_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scriptTimeout only ends a script that hangs.
const scriptTimeout = 8 * time.Minute

func TestShell(t *testing.T) {
	bin := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", bin, "../cmd/lockstep", "../examples/exchange", "../bench").CombinedOutput()
	require.NoError(t, err, "%s", output)

	t.Run("commands.md lists every command", func(t *testing.T) {
		manual := read(t, "commands.md")
		var visit func(path []string)
		visit = func(path []string) {
			for _, name := range subcommands(t, filepath.Join(bin, "lockstep"), path) {
				below := append(slices.Clone(path), name)
				assert.Regexp(t, "`"+strings.Join(below, ` ([a-z]+\\\|)*`)+`\b`, manual)
				visit(below)
			}
		}
		require.Contains(t, subcommands(t, filepath.Join(bin, "lockstep"), nil), "status")
		visit(nil)
	})
	t.Run("the runbook runs every procedure", func(t *testing.T) {
		runbook, _ := script(t, readPage(t, "operations.md"))
		for _, command := range []string{"leader transfer", "version activate", "member replace", "backup", "restore", "recover", "shutdown", "describe"} {
			assert.Contains(t, runbook, "lockstep "+command)
		}
	})
	for _, p := range allPages(t) {
		for _, b := range p.blocks {
			if b.kind == "sh" || b.kind == "ini systemd" || b.runs() {
				t.Run(b.place, func(t *testing.T) { checkCommands(t, bin, b) })
			}
		}
		if slices.ContainsFunc(p.blocks, block.runs) {
			t.Run(p.path, func(t *testing.T) { runScript(t, bin, p) })
		}
	}
}

// subcommands asks a program's shell completion, and leaves out the commands that Cobra adds.
func subcommands(t *testing.T, program string, path []string) (names []string) {
	output, err := exec.CommandContext(t.Context(), program, slices.Concat([]string{"__complete"}, path, []string{""})...).Output()
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(`(?m)^([a-z][a-z-]*)\t`).FindAllStringSubmatch(string(output), -1) {
		if match[1] != "help" && match[1] != "completion" {
			names = append(names, match[1])
		}
	}
	return names
}

var (
	// invocation finds one of Lockstep's programs at the start of a command, and its arguments.
	invocation = regexp.MustCompile(`(?m)(?:^\s*|[;&(] ?|do |^ExecStart=\S*/)(?:go run \./(?:\w+/)?)?(lockstep|exchange|bench)((?: [^;&|>#)\n]*)?)`)
	goPackage  = regexp.MustCompile(`(?m)^go (?:run|test|install|doc)\b.*? (\./[\w/]*)`)
	subcommand = regexp.MustCompile(`^[a-z][a-z-]*$`)
)

// checkCommands runs nothing but the programs' help.
func checkCommands(t *testing.T, bin string, b block) {
	invocations := invocation.FindAllStringSubmatch(strings.ReplaceAll(b.text, "\\\n", " "), -1)
	packages := goPackage.FindAllStringSubmatch(b.text, -1)
	if !b.runs() {
		require.NotZero(t, len(invocations)+len(packages), "the block has no command that can be checked, so have it run")
	}
	if b.kind != "ini systemd" {
		output, err := exec.CommandContext(t.Context(), "sh", "-n", "-c", b.text).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	for _, match := range packages {
		assert.DirExists(t, filepath.Join("..", match[1]))
	}
	for _, match := range invocations {
		program, args := filepath.Join(bin, match[1]), strings.Fields(match[2])
		var path []string
		for _, arg := range args {
			below := subcommands(t, program, path)
			if len(below) == 0 || !subcommand.MatchString(arg) {
				break
			}
			require.Contains(t, below, arg, "in %q", match[0])
			path = append(path, arg)
		}
		help, err := exec.CommandContext(t.Context(), program, append(path, "--help")...).Output()
		require.NoError(t, err, "in %q", match[0])
		for _, arg := range args {
			if flag, _, _ := strings.Cut(arg, "="); strings.HasPrefix(flag, "--") {
				assert.Regexp(t, `(?m)^\s+(-\w, )?`+regexp.QuoteMeta(flag)+` `, string(help), "in %q", match[0])
			}
		}
	}
}

// script joins a page's blocks in their order, and returns what they must print.
func script(t *testing.T, p page) (text string, printed []string) {
	for _, b := range p.blocks {
		if match := saveKind.FindStringSubmatch(b.kind); match != nil {
			text += fmt.Sprintf("cat > %s <<'END OF FILE'\n%sEND OF FILE\n", filepath.Base(match[1]), b.text)
		} else if b.runs() {
			text += b.text
		} else if b.kind == "text printed" {
			printed = append(printed, b.text)
		}
	}
	if slices.ContainsFunc(p.blocks, func(b block) bool { return b.kind == "sh demo" }) {
		text = readPage(t, "operations.md").blocks[0].text + text + "lockstep shutdown --config demo/client.yaml\nwait\n"
	}
	return text, printed
}

// runScript stops at the first command that fails.
func runScript(t *testing.T, bin string, p page) {
	text, printed := script(t, p)
	clone, err := filepath.Abs("..")
	require.NoError(t, err)
	scratch := t.TempDir()
	// These are files and not pipes, so that the wait ends with the shell even if its nodes still run.
	stdout, err := os.Create(filepath.Join(scratch, "stdout"))
	require.NoError(t, err)
	defer stdout.Close()
	stderr, err := os.Create(filepath.Join(scratch, "stderr"))
	require.NoError(t, err)
	defer stderr.Close()

	ctx, cancel := context.WithTimeout(t.Context(), scriptTimeout)
	defer cancel()
	shell := exec.CommandContext(ctx, "sh", "-exc", text)
	shell.Dir, shell.Stdout, shell.Stderr = t.TempDir(), stdout, stderr
	shell.Env = append(os.Environ(), "CLONE="+clone, "GOBIN="+scratch, "PATH="+scratch+":"+bin+":"+os.Getenv("PATH"))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, shell.Start())
	err = shell.Wait()
	leftRunning := syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) == nil
	output := read(t, stdout.Name())
	t.Logf("commands and errors:\n%s\noutput:\n%s", read(t, stderr.Name()), output)
	require.NoError(t, err)
	require.False(t, leftRunning, "a script must stop what it starts")

	output = "\n" + strings.ReplaceAll(output, " \n", "\n")
	for _, lines := range printed {
		_, rest, found := strings.Cut(output, "\n"+lines)
		require.True(t, found, "the script did not print, in this order:\n%s", lines)
		output = "\n" + rest
	}
}
