package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const imagesHelp = "A PATH is an image's file; or a backup, or the data directory of a node that is not running, for all of its images.\nNothing is changed.\n"

// imageFile is an image that has passed its checksums, and that the agent can load.
type imageFile struct {
	File         string `json:"file"`
	Bytes        int64  `json:"bytes"`
	SHA256       string `json:"sha256"`
	AgentBytes   int64  `json:"agent_bytes"`
	ServiceBytes int64  `json:"service_bytes"`
	// Parts starts with the header, and the agent's own fields.
	Parts []part `json:"parts"`
}

const partHeader = "header"

func readImage(path string) (*imageFile, error) {
	return readImageFrom(path, func() (io.ReadCloser, error) { return os.Open(path) })
}

// readImageFrom returns a finding if it is the file's content that is wrong.
func readImageFrom(path string, open func() (io.ReadCloser, error)) (*imageFile, error) {
	f := &imageFile{File: path}
	err := f.read(open)
	if _, unread := errors.AsType[*fs.PathError](err); err == nil || unread {
		return f, err
	} else if errors.Is(err, image.ErrVersion) {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return nil, finding{fmt.Errorf("%s: %w", path, err)}
}

// Write counts the file's bytes.
func (f *imageFile) Write(p []byte) (int, error) {
	f.Bytes += int64(len(p))
	return len(p), nil
}

func (f *imageFile) read(open func() (io.ReadCloser, error)) error {
	file, err := open()
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	in, err := image.NewReader(io.TeeReader(file, io.MultiWriter(hash, f)))
	if err != nil {
		return err
	}
	if f.AgentBytes, err = measure(in, image.Agent); err != nil {
		return err
	}
	if f.ServiceBytes, err = measure(in, image.Service); err != nil {
		return err
	}
	if err := in.Finish(); err != nil {
		return err
	}
	if extra, err := io.Copy(io.Discard, file); err != nil || extra > 0 {
		return cmp.Or(err, fmt.Errorf("%d bytes follow the end of the image", extra))
	}
	f.SHA256 = fmt.Sprintf("%x", hash.Sum(nil))
	loaded, err := loadAgent(open)
	if err != nil {
		return err
	}
	parts, err := describeAgent(loaded)
	f.Parts = slices.Insert(parts, 0, part{Kind: partHeader, Fields: flatten(nil, "", reflect.ValueOf(in.Header))})
	return err
}

func measure(in *image.Reader, section image.Section) (int64, error) {
	if err := in.Begin(section); err != nil {
		return 0, err
	}
	return io.Copy(io.Discard, in)
}

// eachImage goes through the images at a path, oldest first. Those of a directory must also match its catalog.
func eachImage(ctx context.Context, path string, visit func(path string, f *imageFile, err error) error) error {
	if info, err := os.Stat(path); err != nil {
		return err
	} else if !info.IsDir() && !datadir.IsBackup(vfs.Default, path) {
		f, err := readImage(path)
		return visit(path, f, err)
	}
	return withDirectory(ctx, path, func(dir *datadir.View) error {
		if len(dir.Images.List()) == 0 {
			return fmt.Errorf("%s has no images", path)
		}
		for _, held := range slices.Backward(dir.Images.List()) {
			path := dir.Images.Path(held.Position)
			f, err := readImageFrom(path, func() (io.ReadCloser, error) { return dir.Images.Open(held.Position) })
			if errors.Is(err, fs.ErrNotExist) {
				err = finding{fmt.Errorf("%s is in the catalog, and is missing", path)}
			} else if err == nil && f.SHA256 != held.Digest {
				err = finding{fmt.Errorf("%s: %w", path, snapshot.ErrDamaged)}
			}
			if err = cmp.Or(visit(path, f, err), ctx.Err()); err != nil {
				return err
			}
		}
		return nil
	})
}

func imageInspectCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "inspect PATH",
		Short: "Show what is in an image",
		Long:  "Shows the header, the sizes of the sections and the agent's state. The service's bytes are its own.\n" + imagesHelp + exitHelp,
		Example: "  lockstep snapshot inspect demo/node-1\n" +
			"  lockstep snapshot inspect --all demo/node-1/images/00000000000000001200.image",
		Args: cobra.ExactArgs(1),
	}
	all := command.Flags().Bool("all", false, "also list every stream, session, timer, value and change")
	asJSON := command.Flags().Bool("json", false, "print a line of JSON for each image")
	command.RunE = func(command *cobra.Command, args []string) error {
		var bad error
		err := eachImage(command.Context(), args[0], func(_ string, f *imageFile, err error) error {
			bad = errors.Join(bad, err)
			if err == nil {
				if !*all {
					f.Parts = slices.DeleteFunc(f.Parts, func(p part) bool { return p.Key != "" })
				}
				return show(command.OutOrStdout(), *asJSON, f)
			}
			return nil
		})
		return errors.Join(bad, err)
	}
	return command
}

func (f *imageFile) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n  SHA-256 %s\n  %d bytes, of which %d are the agent's and %d the service's\n", f.File, f.SHA256, f.Bytes, f.AgentBytes, f.ServiceBytes)
	for _, p := range f.Parts {
		fmt.Fprintf(&text, "  %s:", p.name())
		for i, field := range p.Fields {
			if p.Kind == partHeader || p.Kind == control.PartState {
				text.WriteString("\n   ")
			} else if i > 0 {
				text.WriteString(";")
			}
			fmt.Fprintf(&text, " %s %s", field.Name, field.Text)
		}
		text.WriteString("\n")
	}
	return text.String()
}

type imageVerdict struct {
	File   string `json:"file"`
	Sound  bool   `json:"sound"`
	SHA256 string `json:"sha256,omitempty"`
	Damage string `json:"damage,omitempty"`
}

func (v imageVerdict) String() string {
	if v.Sound {
		return fmt.Sprintf("%s is sound; SHA-256 %s\n", v.File, v.SHA256)
	}
	return "Damage: " + v.Damage + "\n"
}

func imageVerifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify PATH...",
		Short: "Check images",
		Long: "Checks every chunk's checksum, that the agent's state can be loaded and, in a data directory, the SHA-256\n" +
			"in the catalog. Whether the service can load its own bytes is for a replay to show.\n" + imagesHelp + exitHelp,
		Example: "  lockstep snapshot verify backup\n  lockstep snapshot verify demo/node-1/images/*.image",
		Args:    cobra.MinimumNArgs(1),
	}
	asJSON := command.Flags().Bool("json", false, "print a line of JSON for each image")
	command.RunE = func(command *cobra.Command, args []string) error {
		total, damaged := 0, 0
		for _, path := range args {
			err := eachImage(command.Context(), path, func(path string, f *imageFile, err error) error {
				verdict := imageVerdict{File: path, Sound: err == nil}
				total++
				if err == nil {
					verdict.SHA256 = f.SHA256
				} else if exitStatus(err) == exitFinding {
					verdict.Damage, damaged = err.Error(), damaged+1
				} else {
					return err
				}
				return show(command.OutOrStdout(), *asJSON, verdict)
			})
			if err != nil {
				return err
			}
		}
		if damaged > 0 {
			return finding{fmt.Errorf("damaged images: %d of %d", damaged, total)}
		}
		return nil
	}
	return command
}
