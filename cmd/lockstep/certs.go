package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/internal/pki"
)

const maxDays = 3650

// certsRequest holds the flags of "lockstep certs".
type certsRequest struct {
	dir, cluster string
	names        map[pki.Role]*[]string
	days         int
	renew        bool
}

func certsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "certs",
		Short: "Make a CA, and certificates for members, clients and admins",
		Long: "Writes ROLE-NAME.pem and ROLE-NAME.key for each name. If the directory has no CA, it makes ca.pem\n" +
			"and ca.key first. It never overwrites a key: --renew signs a new certificate for the old one.",
		Example: "  lockstep certs --dir certs --cluster equities --member 1,2,3 --client gateway --admin alice\n" +
			"  lockstep certs --dir certs --renew --member 1,2,3",
		Args: cobra.NoArgs,
	}
	var o certsRequest
	dir, flags := requiredFlag(command, "dir", "directory of the CA and the certificates"), command.Flags()
	flags.StringVar(&o.cluster, "cluster", "", "the cluster's name (required for a new CA)")
	o.names = map[pki.Role]*[]string{
		pki.Member: flags.StringSlice("member", nil, "members' `ids`"),
		pki.Client: flags.StringSlice("client", nil, "clients' `names`, which the service sees as principals"),
		pki.Admin:  flags.StringSlice("admin", nil, "admins' `names`"),
	}
	flags.IntVar(&o.days, "days", int(pki.DefaultLife/(24*time.Hour)), "how long the certificates are valid")
	flags.BoolVar(&o.renew, "renew", false, "replace certificates that exist, and keep their keys")
	command.RunE = func(command *cobra.Command, _ []string) error {
		o.dir = *dir
		return o.issue(command.OutOrStdout())
	}
	return command
}

// issue checks all that it can before it writes anything.
func (o certsRequest) issue(out io.Writer) error {
	holders, err := o.holders()
	if err != nil {
		return err
	}
	authority, err := o.authority(out, len(holders))
	if err != nil {
		return err
	}
	for _, holder := range holders {
		if files := pki.FilesIn(o.dir, holder); authority.Has(holder) && !o.renew {
			return fmt.Errorf("%s or its key exists; use --renew for a new certificate, or move both away for a new key", files.CertFile)
		} else if !authority.Has(holder) && o.renew {
			return fmt.Errorf("there is no %s to renew", files.CertFile)
		}
	}
	issue := authority.Issue
	if o.renew {
		issue = authority.Renew
	}
	for _, holder := range holders {
		holder.Cluster = authority.Cluster
		certificate, err := issue(holder, time.Duration(o.days)*24*time.Hour)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %v, serial %X, valid until %s\n",
			pki.FilesIn(o.dir, holder).CertFile, holder, certificate.SerialNumber, certificate.NotAfter.Format(time.DateOnly))
	}
	return nil
}

func (o certsRequest) holders() (holders []pki.Identity, err error) {
	switch {
	case o.dir == "":
		return nil, errors.New("--dir is empty")
	case o.days < 1 || o.days > maxDays:
		return nil, fmt.Errorf("--days is 1 to %d, not %d", maxDays, o.days)
	}
	for _, role := range []pki.Role{pki.Member, pki.Client, pki.Admin} {
		for _, name := range *o.names[role] {
			holder := pki.Identity{Role: role, Name: name}
			if err := pki.CheckName(holder); err != nil {
				return nil, fmt.Errorf("--%s: %w", role, err)
			}
			if !slices.Contains(holders, holder) {
				holders = append(holders, holder)
			}
		}
	}
	return holders, nil
}

func (o certsRequest) authority(out io.Writer, holders int) (*pki.Authority, error) {
	if pki.HasAuthority(o.dir) {
		switch authority, err := pki.OpenAuthority(o.dir); {
		case err != nil:
			return nil, err
		case o.cluster != "" && o.cluster != authority.Cluster:
			return nil, fmt.Errorf("the CA in %s is that of cluster %q, not %q", o.dir, authority.Cluster, o.cluster)
		case holders == 0:
			return nil, fmt.Errorf("%s has a CA already; name a --member, a --client or an --admin", o.dir)
		default:
			return authority, nil
		}
	}
	if o.renew || o.cluster == "" {
		return nil, fmt.Errorf("%s has no CA; to make one, give --cluster without --renew", o.dir)
	}
	authority, err := pki.NewAuthority(o.dir, o.cluster)
	if err == nil {
		fmt.Fprintf(out, "Made a CA in %s. Nodes and clients need its ca.pem; keep its ca.key away from them.\n", o.dir)
	}
	return authority, err
}
