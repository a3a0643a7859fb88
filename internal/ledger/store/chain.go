package store

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// seqBits is the part of a record's id that numbers it within its chain.
const seqBits = 40

// Tenant identifies a namespace by name and UID. A recreated namespace has a new UID, and shares no state with its
// predecessor. UID is empty outside a cluster.
type Tenant struct {
	Namespace, UID string
}

// chain is the state of a tenant's hash chain, whose id is in every row of that tenant.
type chain struct {
	// The fields up to signature are the checkpoint, which each change of the records signs again.
	id int64
	Tenant
	// base is the sequence number of the last pruned record, and seq that of the last appended one.
	base, seq      int64
	baseHash, hash []byte
	bytes          int64
	// tamperedSeq is the sequence number of the first record added after the ledger detected tampering. Without it,
	// the next signature would authenticate the tampered chain.
	tamperedSeq int64
	signature   []byte

	// stateBytes is the size of the tenant's rows that are not records.
	stateBytes int64
	// transferable is true if the next namespace with this name inherits the chain.
	transferable bool
}

const chainColumns = `id, namespace, uid, base, base_hash, seq, hash, bytes, broken, signature, state, vacant`

func (c *chain) recordID(seq int64) int64 { return c.id<<seqBits | seq }

// usedBytes is what counts against the quota.
func (c *chain) usedBytes() int64 { return c.bytes + c.stateBytes }

func (c *chain) encodeCheckpoint() []byte {
	return fmt.Appendf(nil, "toolremit checkpoint v1\n%s\n%s\n%d\n%d %x\n%d %x\n%d\n%d\n",
		c.Namespace, c.UID, c.id, c.base, c.baseHash, c.seq, c.hash, c.bytes, c.tamperedSeq)
}

// chainSigner signs and verifies the checkpoints of chains.
type chainSigner struct {
	key ed25519.PrivateKey
	// lastSigned caches, by chain ID, the last checkpoint that this process signed, to skip its verification.
	lastSigned sync.Map
	hasSigned  atomic.Bool
}

func (s *chainSigner) signCheckpoint(c *chain) {
	c.signature = ed25519.Sign(s.key, c.encodeCheckpoint())
	s.lastSigned.Store(c.id, append(c.encodeCheckpoint(), c.signature...))
	s.hasSigned.Store(true)
}

func (s *chainSigner) hasValidSignature(c *chain) bool {
	if last, ok := s.lastSigned.Load(c.id); ok &&
		bytes.Equal(last.([]byte), append(c.encodeCheckpoint(), c.signature...)) {
		return true
	}
	return ed25519.Verify(s.key.Public().(ed25519.PublicKey), c.encodeCheckpoint(), c.signature)
}

func (t *txn) selectChains(where string, values queryArgs) (chains []*chain) {
	var c chain
	for range t.queryRows(`SELECT `+chainColumns+` FROM chains WHERE `+where+` ORDER BY namespace, id`, values,
		&c.id, &c.Namespace, &c.UID, &c.base, &c.baseHash, &c.seq, &c.hash, &c.bytes, &c.tamperedSeq, &c.signature,
		&c.stateBytes, &c.transferable) {
		chains = append(chains, new(c))
	}
	return chains
}

// listChains returns the chains that match tenant. An empty UID matches every tenant of that namespace, and an
// empty Namespace matches all.
func (t *txn) listChains(tenant Tenant) []*chain {
	switch {
	case tenant.Namespace == "":
		return t.selectChains(`true`, nil)
	case tenant.UID == "":
		return t.selectChains(`namespace = $1`, queryArgs{toIndexable(tenant.Namespace)})
	}
	return t.listAccessibleChains(tenant)
}

func (t *txn) listAccessibleChains(tenant Tenant) []*chain {
	return t.selectChains(`namespace = $1 AND (uid = $2 OR vacant = 1)`,
		queryArgs{toIndexable(tenant.Namespace), tenant.UID})
}

// getChain returns an empty chain if id does not exist.
func (t *txn) getChain(id int64) *chain {
	if chains := t.selectChains(`id = $1`, queryArgs{id}); len(chains) > 0 {
		return chains[0]
	}
	return new(chain)
}

// getHead returns the chain of the transaction's tenant. A write transaction creates or inherits the chain if
// necessary, and saves it in saveHead.
func (t *txn) getHead() *chain {
	for created := false; t.chain == nil; {
		chains := t.listAccessibleChains(t.tenant)
		switch {
		case len(chains) == 0 && t.isWriter && t.err == nil:
			// Another namespace may allocate the same id concurrently.
			created = t.exec(`INSERT INTO chains (id, namespace, uid)
				VALUES ((SELECT COALESCE(MAX(id), 0) + 1 FROM chains), $1, $2)
				ON CONFLICT DO NOTHING`, t.tenant.Namespace, t.tenant.UID) > 0
		case len(chains) == 0:
			t.chain = new(chain)
		case created || !t.isWriter:
			t.chain = chains[0]
			t.needsSignature = created
		default:
			own := slices.IndexFunc(chains, func(c *chain) bool { return c.UID == t.tenant.UID })
			t.setHead(chains[max(own, 0)])
			if t.chain.transferable {
				t.exec(`UPDATE chains SET uid = $2, vacant = 0 WHERE id = $1`, t.chain.id, t.tenant.UID)
				t.chain.UID = t.tenant.UID
				t.needsSignature = true
			}
		}
	}
	return t.chain
}

// setHead makes a stored chain the transaction's head.
func (t *txn) setHead(c *chain) {
	t.chain = c
	t.original = *c
	if !t.db.signer.hasValidSignature(c) {
		c.tamperedSeq = c.seq + 1
	}
}

// saveHead signs and stores the chain at the end of a write transaction. It fails if the transaction grew the
// tenant beyond its quota.
func (t *txn) saveHead() error {
	c := t.chain
	if c == nil || t.err != nil {
		return t.err
	}
	if c.usedBytes() > t.original.usedBytes() {
		if err := t.enforceQuota(0); err != nil {
			return err
		}
	}
	t.db.quota.changedBytes.Add(max(c.usedBytes()-t.original.usedBytes(), t.original.usedBytes()-c.usedBytes()))
	if t.needsSignature {
		t.db.signer.signCheckpoint(c)
		t.exec(`UPDATE chains SET base = $2, base_hash = $3, seq = $4, hash = $5, bytes = $6, broken = $7,
			signature = $8, state = $9 WHERE id = $1`,
			c.id, c.base, c.baseHash, c.seq, c.hash, c.bytes, c.tamperedSeq, c.signature, c.stateBytes)
	} else if c.stateBytes != t.original.stateBytes {
		t.exec(`UPDATE chains SET state = $2 WHERE id = $1`, c.id, c.stateBytes)
	}
	return nil
}
