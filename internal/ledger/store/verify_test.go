package store

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestVerifyFindsTampering(t *testing.T) {
	rollback := []string{`DELETE FROM records WHERE id > #17`, `UPDATE chains SET seq = 17, hash = (SELECT hash
		FROM records WHERE id = #17)`}
	swap := func(a, b string) []string {
		return []string{`UPDATE records SET id = 0 WHERE id = #` + a, `UPDATE records SET id = #` + a + `
			WHERE id = #` + b, `UPDATE records SET id = #` + b + ` WHERE id = 0`}
	}
	for name, test := range map[string]struct {
		statements []string
		expected   string
	}{
		"nothing": {nil, ""},
		"an edited body": {
			[]string{`UPDATE records SET body = (SELECT body FROM records WHERE id = #1) WHERE id = #7`}, "edited@7",
		},
		"a hidden record":  {[]string{`UPDATE records SET session = 'elsewhere' WHERE id = #20`}, "edited@20"},
		"a removed record": {[]string{`DELETE FROM records WHERE id = #7`}, "removed@7"},
		"a removed start":  {[]string{`DELETE FROM records WHERE id < #4`}, "removed@1"},
		"feigned retention": {
			[]string{`UPDATE chains SET base = 3, base_hash = (SELECT hash FROM records WHERE id = #3)`, `DELETE
				FROM records WHERE id < #4`}, "forged@20",
		},
		"swapped records":      {swap("5", "12"), "reordered@5 reordered@12"},
		"swapped neighbours":   {swap("5", "6"), "reordered@5 reordered@6"},
		"another tenant":       {[]string{`UPDATE chains SET uid = 'later'`}, "forged@20"},
		"a cut tail":           {rollback[:1], "truncated@18"},
		"a rewound checkpoint": {rollback, "forged@17"},
		"a record put last":    {[]string{`UPDATE records SET id = #21 WHERE id = #20`}, "added@21 truncated@20"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachDatabase(t, func(_ *testing.T, r *fixture) {
				r.recordCalls(20)
				r.tamperWithDatabase(test.statements...)
				r.expectFaults(test.expected)
			})
		})
	}
	t.Run("the ledger does not sign a rewound checkpoint over", func(t *testing.T) {
		forEachDatabase(t, func(_ *testing.T, r *fixture) {
			r.recordCalls(20)
			r.tamperWithDatabase(rollback...)
			r.recordCalls(10)
			r.expectFaults("forged@18")
		})
	})
}

func TestVerifyFindsARewriteWithFreshHashes(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.recordCalls(3)
		testutil.RequireNoError(t,
			r.db.runWrite(t.Context(), Tenant{Namespace: botAgent.Namespace}, syncNormal, func(tx *txn) error {
				var rows []recordRow
				for stored := range tx.iterateRows(tx.getHead(), 0) {
					rows = append(rows, *stored)
				}
				var hash []byte
				for _, forged := range rows {
					forged.body = bytes.ReplaceAll(forged.body, []byte(`"cents":200`), []byte(`"cents":2`))
					hash = forged.computeHash(hash)
					tx.exec(`UPDATE records SET body = $2, hash = $3 WHERE id = $1`, forged.id, forged.body, hash)
				}
				return nil
			}))
		r.expectFaults("edited@3")
	})
}

func TestSavedCheckpointsDetectRollback(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		r.recordCalls(5)
		r.tamperWithDatabase(`CREATE TABLE earlier AS SELECT * FROM chains`)
		r.recordCalls(5)
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		r.tamperWithDatabase(`DELETE FROM records WHERE id > #5`, `DELETE FROM chains`, `INSERT INTO chains SELECT *
			FROM earlier`)
		r.expectFaults("truncated@10")
		r.recordCalls(20)
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		r.expectFaults("truncated@10")
		r.tamperWithDatabase(`DELETE FROM records`, `DELETE FROM chains`)
		r.expectFaults("truncated@1")
	})
}

func TestVerifyReportsSidecarsThatVanish(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		sendShipment := func(pod string, shipment ledgerapi.Shipment) {
			shipment.Spool = pod
			testutil.Must(r.AuditLog.ReceiveShipment(t.Context(), r.ForAgent(botAgent).WithPod(pod),
				shipment,
				encodeFrames(newDecision(r.now()))))(t)
			r.advanceClock(time.Second)
		}
		sendShipment("stopped", ledgerapi.Shipment{Written: 1, Closed: true})
		sendShipment("silent", ledgerapi.Shipment{Written: 1})
		sendShipment("behind", ledgerapi.Shipment{Written: 9})
		sendShipment("alive", ledgerapi.Shipment{Written: 9})
		r.expectFaults("")
		r.advanceClock(heartbeatTimeout)
		sendShipment("alive", ledgerapi.Shipment{First: 1, Written: 9})
		r.expectFaults("unsent@0 vanished@0")
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		actual := testutil.Must(r.AuditLog.Verify(t.Context(), ""))(t)[0].Findings[0].Message
		if !strings.Contains(actual,
			"sales/bot in pod behind vanished with records unsent") {
			t.Errorf("got the message %q, expected it to report the unsent records of the pod 'behind'", actual)
		}
		sendShipment("behind", ledgerapi.Shipment{First: 1, Written: 2, Closed: true})
		r.expectFaults("vanished@0")
		sendShipment("alive", ledgerapi.Shipment{First: 5, Written: 6, Closed: true})
		r.expectFaults("unsent@0 vanished@0")
	})
}

func TestVerifyResumesAfterConcurrentPruning(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, r *fixture) {
		for n := range 12 {
			testutil.RequireNoError(t, r.shipRecords(botAgent, newLargeDecision(r.now(), 1<<20)))
			if n == 9 {
				r.advanceClock(DefaultRetention)
			}
		}
		var v verification
		verifyNextChunk := func() (done bool) {
			testutil.RequireNoError(t, r.db.runScan(t.Context(), func(tx *txn) error {
				done = v.checkRecords(tx, tx.getChain(1))
				if done {
					v.checkHead(tx, tx.getChain(1), nil)
				}
				return nil
			}))
			return done
		}
		if verifyNextChunk() {
			t.Fatal("one transaction verified all records, expected it to stop at maxVerifyBytes")
		}
		testutil.RequireNoError(t, r.Maintenance.Maintain(t.Context()))
		if !verifyNextChunk() || v.Records != 10 || v.Pruned != 2 || hasTampering(v.Report) {
			t.Errorf("got %+v; expected 10 records, 2 pruned", v.Report)
		}
	})
}
