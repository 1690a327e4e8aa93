package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func sessionCommand() *cobra.Command {
	command := &cobra.Command{Use: "session", Short: "See the clients, and close sessions"}
	command.AddCommand(sessionListCommand(), sessionCloseCommand())
	return command
}

func sessionListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "list",
		Short: "List the sessions, readers and watchers, the busiest first",
		Long: "A rate is for one second, over the last few: a session's messages, a reader's events and answers, or\n" +
			"a watcher's updates. A session is connected, throttled by its principal's limit, blocked by its unacked\n" +
			"replies, away, disconnected, or closing. It is for admins, and needs a leader.",
		Example: "  lockstep session list --config demo/client.yaml\n  lockstep session list --config demo/client.yaml --json",
	}
	return clientCommand(command, func(config client.Config) (any, string, error) {
		all, err := client.ListClients(command.Context(), config)
		return all, describeClients(all), err
	})
}

func describeClients(all client.Clients) string {
	rows := []string{"ID\tNAME\tPRINCIPAL\tADDRESS\tMEMBER\tSTATE\tRATE\tBYTES/S\tUNACKED\tLAST ACK"}
	for _, c := range all.Clients {
		id, unacked := string(c.Kind), "-"
		if c.Kind == lockstep.KindSession {
			id, unacked = fmt.Sprint(c.ID), humanize.IBytes(uint64(c.UnackedBytes))
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s", plainText(id), cell(c.Name), cell(c.Principal), cell(c.Address), c.Member,
			plainText(string(c.State)), humanize.FtoaWithDigits(c.Rate, 1), humanize.IBytes(uint64(c.ByteRate)), unacked, timeCell(c.LastAck)))
	}
	text := columns(rows)
	if len(all.Clients) == 0 {
		text = "There are no sessions, readers or watchers.\n"
	}
	for _, member := range all.Unanswered {
		text += fmt.Sprintf("Member %d has not answered, so its readers and watchers are missing.\n", member)
	}
	return text
}

// cell is plainText, with a dash for nothing.
func cell(text string) string {
	switch text {
	case "":
		return "-"
	case "-":
		return strconv.Quote(text)
	}
	return plainText(text)
}

func timeCell(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

func sessionCloseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "close ID | --name N | --principal P",
		Short: "Close one session, or all of a principal's",
		Long: "The close goes through the log. The service and the client are told that an operator closed the session,\n" +
			"and why. Its messages that have not been applied never will be. Its replies stay until the client has\n" +
			"had them or has expired, but it no longer counts towards any limit on sessions. The client may open\n" +
			"another: to stop that, set lockstep.principal_sessions/PRINCIPAL to 0, or revoke its credentials.",
		Example: "  lockstep session close --config demo/client.yaml 17 --reason 'sends too fast'\n" +
			"  lockstep session close --config demo/client.yaml --name gateway-1 --principal gateway\n" +
			"  lockstep session close --config demo/client.yaml --principal gateway --discard",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var request lockstep.CloseRequest
	flags, confirm := command.Flags(), confirmation(command)
	flags.StringVar(&request.Name, "name", "", "close the session that has this `NAME`")
	flags.StringVar(&request.Principal, "principal", "", "close all sessions of this `PRINCIPAL`, or with --name that one")
	flags.StringVar(&request.Reason, "reason", "", "the `TEXT` that the service and the client are told")
	flags.BoolVar(&request.Discard, "discard", false, "also forget the sessions at once, with their replies; a client that is away is not told why")
	return clientCommand(command, func(config client.Config) (any, string, error) {
		if flags.NArg() > 0 {
			id, err := strconv.ParseUint(flags.Arg(0), 10, 64)
			if err != nil || id == 0 {
				return nil, "", fmt.Errorf("%q is not a session's id; for a name, use --name", flags.Arg(0))
			}
			request.ID = lockstep.SessionID(id)
		}
		// A script's empty variable must not widen the request from one session to all of a principal's.
		if (flags.Changed("name") && request.Name == "") || (flags.Changed("principal") && request.Principal == "") {
			return nil, "", errors.New("--name and --principal must not be empty")
		}
		if (request.ID != 0) == (request.Name != "" || request.Principal != "") {
			return nil, "", withUsage(command, errors.New("give a session's id, or else --name, --principal or both"))
		}
		if request.Discard {
			if err := confirm("Replies that the clients have not received will be lost. Discard them?"); err != nil {
				return nil, "", err
			}
		}
		closed, err := client.CloseSessions(command.Context(), config, request)
		text := fmt.Sprintf("Closed %s at position %d.", counted(closed.Closed, "session"), closed.Position)
		if already := closed.Matched - closed.Closed; already > 0 {
			text += fmt.Sprintf(" %s had closed before.", counted(already, "session"))
		}
		if request.Discard {
			text += fmt.Sprintf(" Discarded %s.", counted(closed.Matched, "session"))
		}
		return closed, text + "\n", err
	})
}
