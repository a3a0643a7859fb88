package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/resolvconf"
	"toolremit.dev/toolremit/internal/sidecar/egress"
	"toolremit.dev/toolremit/internal/sidecar/enforcer"
)

// verifyTimeout is how long the init container waits for the CNI plugin's installer before it fails and restarts.
const verifyTimeout = 2 * time.Minute

// runInitCommand runs the init container's command: podconfig.CommandPin, CommandLock or CommandVerify.
func runInitCommand(ctx context.Context, command string) error {
	if command != podconfig.CommandPin && command != podconfig.CommandLock && command != podconfig.CommandVerify {
		return fmt.Errorf("unknown command %q", command)
	}
	if err := egress.PinResolverFiles("/etc", *stateDir); err != nil || command == podconfig.CommandPin {
		return err
	}
	if command == podconfig.CommandVerify {
		return verifyLock(ctx)
	}
	// The variable is absent if an older manager injected this image.
	user, err := strconv.ParseUint(
		cmp.Or(os.Getenv(podconfig.EnvSidecarUser), strconv.Itoa(podconfig.SidecarUID)), 10, 32,
	)
	if err != nil {
		return fmt.Errorf("%s is not a user ID: %w", podconfig.EnvSidecarUser, err)
	}
	// Injection gives this container the sidecar's group.
	return egress.InstallLock(uint32(user), uint32(os.Getegid()))
}

// verifyLock probes the lock with a connection to the pod's nameserver, which is routable in every cluster.
func verifyLock(ctx context.Context) error {
	config, err := resolvconf.Read()
	if err != nil {
		return err
	}
	if len(config.Nameservers) == 0 {
		return errors.New("/etc/resolv.conf has no nameserver with which to verify the egress lock")
	}
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	return egress.WaitForLock(ctx, config.Nameservers[0].String())
}

// startRelay runs the egress relay if the pod is locked. stop returns once its last denial is recorded.
func startRelay(ctx context.Context, enforcer *enforcer.Enforcer) (stop func(), err error) {
	if os.Getenv(podconfig.EnvEgress) != podconfig.EgressLocked {
		return func() {}, nil
	}
	relay, err := egress.Listen(egressSource{enforcer: enforcer})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		relay.Run(ctx)
	}()
	return func() {
		cancel()
		<-stopped
	}, nil
}

// egressSource adapts the enforcer to egress.Source.
type egressSource struct{ enforcer *enforcer.Enforcer }

func (s egressSource) Changed() <-chan struct{} { return s.enforcer.Changed() }

func (s egressSource) RecordDenial(address, message string) {
	s.enforcer.RecordEgressDenial(address, message)
}

func (s egressSource) Rules() (egress.Rules, error) {
	open, reserved, denial := s.enforcer.Egress()
	if denial != nil {
		return egress.Rules{}, denial
	}
	return egress.Rules{Open: open, Reserved: reserved}, nil
}
