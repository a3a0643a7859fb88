package store

import (
	"archive/zip"
	"encoding/json/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// TestSchema1MigratesOnEachDatabase fills schema 1 from the fixture's backup, since only SQLite can
// open the fixture's database file.
func TestSchema1MigratesOnEachDatabase(t *testing.T) {
	archive := testutil.Must(zip.OpenReader("testdata/v1.zip"))(t)
	defer archive.Close()
	for name, newConfig := range databases {
		t.Run(name, func(t *testing.T) {
			config := newConfig(t)
			config.Key = newFixtureConfig(t, "").Key
			testutil.RequireNoError(t, Restore(t.Context(), config, testutil.Must(archive.Open("backup.gz"))(t)))
			schema1 := &fixture{db: testutil.Must(openDatabase(t.Context(), config))(t), t: t}
			schema1.downgradeToSchema2()
			schema1.tamperWithDatabase(`ALTER TABLE spools DROP COLUMN started`, `DELETE FROM goose_db_version
				WHERE version_id > 1`,
				`INSERT INTO spools VALUES (1, 'sales/bot', 'spool', 'pod-1', 3, 3, 0, 0, 0)`)
			testutil.RequireNoError(t, schema1.db.close())

			r := newStoreFixture(t, config)
			next := newDecision(startTime)
			next.Call = "stored-3"
			// The spool continues at frame 3 without a gap.
			shipment := ledgerapi.Shipment{Spool: "spool", First: 3, Written: 4}
			testutil.Must(r.AuditLog.ReceiveShipment(t.Context(), r.ForAgent(botAgent).WithPod("pod-1"),
				shipment, encodeFrames(next)))(t)
			if diff := cmp.Diff([]string{"stored-1", "stored-2", "stored-3"},
				listCallIDs(r.listCalls(Filter{}))); diff != "" {
				t.Errorf("calls (-expected +actual):\n%s", diff)
			}
			expectFindings(r, "")
		})
	}
}

func TestSchema2HoldsMigrateOnEachDatabase(t *testing.T) {
	for name, newConfig := range databases {
		t.Run(name, func(t *testing.T) {
			old := newStoreFixture(t, newConfig(t))
			id := old.holdCall(old.newCallToConfirm(approver, `{"cents":200}`))
			old.downgradeToSchema2()
			body := `{"id":"` + id + `","session":"chat-1","server":"crm","tool":"refund","action":"write",` +
				`"arguments":{"cents":200},"expires":"2027-01-04T10:00:00Z","namespaceUID":"","user":"user-1",` +
				`"agent":` + string(testutil.Must(json.Marshal(botAgent))(t)) + `,"confirm":"Approver"}`
			testutil.Must(old.db.pool.Exec(`UPDATE holds SET body = $1`, []byte(body)))(t)
			testutil.RequireNoError(t, old.Close())

			r := newStoreFixture(t, old.config)
			hold := testutil.Must(r.Approvals.Get(t.Context(), botAgent.Namespace, id))(t)
			testutil.AssertEqual(t, "created", startTime, hold.Created)
			r.answerHold(id, Answer{User: "lead", Reason: "Too much."})
			testutil.AssertEqual(t, "hold", ledgerapi.Hold{
				ID: id, State: Denied, Confirm: approver, Reason: "Too much.", Session: "chat-1", Server: "crm",
				Tool: "refund", Action: "write", Arguments: []byte(`{"cents":200}`), Expires: startTime.Add(time.Hour),
			}, testutil.Must(r.ForAgent(botAgent).GetHold(t.Context(), chatScope, id))(t))
			r.admitAndCheck(policy.ConfirmationDenied, r.newCallToConfirm(approver, `{"cents":200}`))
			r.expectFaults("")
		})
	}
}

func (r *fixture) downgradeToSchema2() {
	r.tamperWithDatabase(`ALTER TABLE holds DROP COLUMN reason`, `ALTER TABLE chains DROP COLUMN answers`,
		`DELETE FROM goose_db_version WHERE version_id > 2`)
}
