package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// askEachMember asks all members at once, and returns what ask has made of each, in id order. It fails only if none answers.
func askEachMember[Answer any](ctx context.Context, c *connector, ask func(MemberStatus) (Answer, error)) ([]Answer, error) {
	status, err := c.status(ctx)
	if err != nil {
		return nil, err
	}
	answers, errs := make([]Answer, len(status.Members)), make([]error, len(status.Members))
	var asking sync.WaitGroup
	for i, m := range status.Members {
		asking.Go(func() { answers[i], errs[i] = ask(m) })
	}
	asking.Wait()
	if slices.Contains(errs, nil) {
		return answers, nil
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, ErrDenied) || errors.Is(err, ErrDeclined) }); i >= 0 {
		return nil, errs[i]
	}
	return nil, fmt.Errorf("%w: %w", ErrUnavailable, errors.Join(errs...))
}
