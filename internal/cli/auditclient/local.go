package auditclient

import (
	"context"
	"os"
	"os/user"
	"strconv"

	"toolremit.dev/toolremit/internal/ledger/store"
)

type localClient struct {
	*store.AuditLog
	ledger *store.Store
	user   string
}

// OpenLocal returns the client of the ledger that remit proxy stores in dir. Any user with write access to dir may
// resolve holds.
func OpenLocal(ctx context.Context, dir string) (Client, error) {
	ledger, err := store.Open(ctx, store.Config{Dir: dir, Existing: true})
	if err != nil {
		return nil, err
	}
	name := strconv.Itoa(os.Getuid())
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	return localClient{AuditLog: ledger.AuditLog, ledger: ledger, user: "local:" + name}, nil
}

func (l localClient) ListApprovals(ctx context.Context, namespace string) (approvals []Approval, err error) {
	holds, err := l.ledger.Approvals.List(ctx, namespace)
	for _, hold := range holds {
		approvals = append(approvals, Approval{
			Namespace: hold.Agent.Namespace, ID: hold.ID, Call: hold.ToDisplay(), State: hold.State,
			DecidedBy: hold.DecidedBy, Reason: hold.Reason, Created: hold.Created,
		})
	}
	return approvals, err
}

func (l localClient) ResolveApproval(ctx context.Context, approval Approval, approve bool, reason string) error {
	return l.ledger.Approvals.Resolve(ctx, approval.Namespace, approval.ID,
		store.Answer{Approve: approve, User: l.user, Reason: reason})
}

func (l localClient) Close() error { return l.ledger.Close() }
