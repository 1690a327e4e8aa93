package peers

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
)

const aeronVersion = "1.47.4"

//go:embed aeron/*.java
var aeronSources embed.FS

// buildAeron returns the class path of Aeron and our service and client.
func buildAeron(ctx context.Context, cache string, progress io.Writer) (string, error) {
	sources, err := fs.Glob(aeronSources, "aeron/*.java")
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	for _, name := range sources {
		text, err := aeronSources.ReadFile(name)
		if err != nil {
			return "", err
		}
		hash.Write(text)
	}
	jar := filepath.Join(cache, "aeron-all-"+aeronVersion+".jar")
	classes := filepath.Join(cache, fmt.Sprintf("aeron-%s-%x", aeronVersion, hash.Sum(nil)[:6]))

	err = buildOnce(jar, func(dir string) error {
		if err := findTool("mvn", "Maven"); err != nil {
			return err
		}
		_, _ = fmt.Fprintln(progress, "fetching Aeron", aeronVersion, "with Maven")
		fetch := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "dependency:copy",
			"-Dartifact=io.aeron:aeron-all:"+aeronVersion, "-DoutputDirectory="+dir)
		fetch.Dir = dir
		return runTool(fetch)
	})
	if err != nil {
		return "", err
	}
	err = buildOnce(classes, func(dir string) error {
		if err := findTool("javac", "a Java development kit, 17 or later"); err != nil {
			return err
		}
		_, _ = fmt.Fprintln(progress, "compiling the Aeron service and client")
		if err := os.CopyFS(dir, aeronSources); err != nil {
			return err
		}
		args := []string{"--release", "17", "-proc:none", "-cp", jar, "-d", filepath.Base(classes)}
		compile := exec.CommandContext(ctx, "javac", append(args, sources...)...)
		compile.Dir = dir
		return runTool(compile)
	})
	return classes + string(filepath.ListSeparator) + jar, err
}

// buildOnce has build make target's base name in an empty directory, unless
// target exists. An interrupted build therefore leaves no half of a target.
func buildOnce(target string, build func(dir string) error) error {
	if _, err := os.Stat(target); err == nil {
		return nil
	}
	dir, err := os.MkdirTemp(filepath.Dir(target), "building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := build(dir); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(dir, filepath.Base(target)), target); err != nil {
		// Another process may have finished first.
		if _, missing := os.Stat(target); missing != nil {
			return err
		}
	}
	return nil
}

func findTool(program, product string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("%s is not on the PATH: install %s", program, product)
	}
	return nil
}
