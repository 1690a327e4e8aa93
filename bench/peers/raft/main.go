// Command raft is an echo cluster on dragonboat, on hashicorp/raft or with no
// Raft at all, and its client. Package peers runs it, and describes the lines
// that drive it.
//
//	raft settings SYSTEM
//	raft node SYSTEM ID DIR RAFT_ADDRESS,... FRONT_ADDRESS
//	raft client FRONT_ADDRESS,...
package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
)

type system struct {
	settings func() string
	start    func(id int, dir string, addresses []string) (replica, error)
}

func systemNamed(name string) (system, error) {
	switch name {
	case "dragonboat":
		return system{dragonboatSettings, startDragonboat}, nil
	case "hashicorp":
		return system{hashicorpSettings, startHashicorp}, nil
	case floorName:
		return system{settings: func() string { return floorSettings }}, nil
	}
	return system{}, fmt.Errorf("unknown system %q", name)
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fatal(err)
	}
}

func fatal(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == "settings":
		s, err := systemNamed(args[1])
		if err == nil {
			fmt.Println(s.settings())
		}
		return err
	case len(args) == 6 && args[0] == "node":
		followParent()
		return runNode(args[1], args[2], args[3], strings.Split(args[4], ","), args[5])
	case len(args) == 2 && args[0] == "client":
		return runClient(strings.Split(args[1], ","), followParent())
	}
	return errors.New("this program is run by `go run ./bench compare`")
}

// followParent delivers the lines of standard input, and exits when it ends.
func followParent() <-chan string {
	commands := make(chan string, 1)
	go func() {
		for scanner := bufio.NewScanner(os.Stdin); scanner.Scan(); {
			commands <- scanner.Text()
		}
		os.Exit(0)
	}()
	return commands
}

func runNode(name, member, dir string, addresses []string, front string) error {
	s, err := systemNamed(name)
	if err != nil {
		return err
	}
	id, err := strconv.Atoi(member)
	if err != nil || id < 0 || id >= len(addresses) {
		return fmt.Errorf("member %q is not one of %d", member, len(addresses))
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", front)
	if err != nil {
		return err
	}
	if name == floorName {
		return runFloor(id, dir, addresses, listener)
	}
	r, err := s.start(id, dir, addresses)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	return serve(listener, r)
}

func versionOf(module string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == module {
				return dep.Version
			}
		}
	}
	return "(unknown version)"
}
