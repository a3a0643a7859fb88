package main

import (
	"net/http"
	"testing"

	"toolremit.dev/toolremit/examples/internal/exampletest"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/testutil"
)

const (
	student         = `{"sub": "s1001", "role": "student"}`
	instructor      = `{"sub": "i2001", "role": "instructor"}`
	admin           = `{"sub": "a3001", "role": "admin"}`
	cancelArguments = `{"student_id": "s1002", "course_id": "MA110"}`
)

// The registrar accepts each token only for its own tools, so an allowed call also shows that the correct
// token was sent.
func startExample(t *testing.T) *exampletest.Example {
	return exampletest.Start(t, "registrar", func(*exampletest.Example) http.Handler {
		return newHandler("example-registrar-read-token", "example-registrar-write-token")
	}, "policy.yaml", "credentials.yaml")
}

func TestEachRoleIsOfferedItsOwnTools(t *testing.T) {
	campus := startExample(t)
	campus.ConnectAs(student, "").AssertTools("get_enrollments search_courses")
	campus.ConnectAs(instructor, "").AssertTools("get_enrollments get_roster search_courses")
	campus.ConnectAs(admin, "").AssertTools("cancel_enrollment get_enrollments get_roster search_courses")
}

func TestStudentsReadOnlyTheirOwnEnrollments(t *testing.T) {
	campus := startExample(t)
	user := campus.ConnectAs(student, "")
	user.AssertCall("get_enrollments", `{}`, `allowed: {"enrollments":[{"course_id":"CS101","student_id":"s1001"}]}`)
	user.AssertCall("get_enrollments", `{"student_id": "s1001"}`, "allowed: ")
	user.AssertCall("get_enrollments", `{"student_id": "s1002"}`, "refused (ResourceNotAllowed)",
		"students may only read their own enrollments")
	user.AssertCall("get_roster", `{"course_id": "CS101"}`, "refused (ToolNotAllowed)")
	campus.ConnectAs(instructor, "").AssertCall("get_enrollments", `{"student_id": "s1002"}`, "allowed: ", "MA110")
}

func TestStudentsSearchesAreLimited(t *testing.T) {
	campus := startExample(t)
	user := campus.ConnectAs(student, "")
	for range 3 {
		user.AssertCall("search_courses", `{"query": "data"}`,
			`allowed: {"courses":[{"id":"CS240","title":"Databases"}]}`)
	}
	user.AssertCall("search_courses", `{"query": "data"}`, "refused (RateLimited)")
	campus.ConnectAs(`{"sub": "s1002", "role": "student"}`, "").AssertCall("search_courses", `{"query": "nothing"}`,
		`allowed: {"courses":[]}`)
}

func TestCancellationRequiresAdminAndApprover(t *testing.T) {
	campus := startExample(t)
	campus.ConnectAs(instructor, "").AssertCall("cancel_enrollment", cancelArguments, "refused (ToolNotAllowed)")

	user := campus.ConnectAs(admin, "")
	held := user.AssertCall("cancel_enrollment", cancelArguments, "refused (ConfirmationRequired)")
	if err := user.Confirm(t.Context(), held.Confirmation); err == nil {
		t.Error("the application confirmed a hold that requires an approver")
	}
	user.AssertCall("get_roster", `{"course_id": "MA110"}`, "s1002")

	testutil.RequireNoError(t,
		campus.Ledger.Approvals.Resolve(t.Context(), "example", held.Confirmation,
			store.Answer{Approve: true, User: "approver-1"}))
	user.AssertCall("cancel_enrollment", cancelArguments, "allowed: ")
	user.AssertCall("get_roster", `{"course_id": "MA110"}`, `allowed: {"enrollments":[]}`)
}
