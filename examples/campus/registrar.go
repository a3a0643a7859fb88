package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

type course struct {
	ID    string `json:"id"`
	Title string `json:"title"`
}

type courseList struct {
	Courses []course `json:"courses"`
}

type searchRequest struct {
	Query string `json:"query"`
}

type studentRef struct {
	StudentID string `json:"student_id"`
}

type courseRef struct {
	CourseID string `json:"course_id"`
}

type enrollment struct {
	StudentID string `json:"student_id"`
	CourseID  string `json:"course_id"`
}

type enrollmentList struct {
	Enrollments []enrollment `json:"enrollments"`
}

type cancellation struct {
	Cancelled enrollment `json:"cancelled"`
}

// registrar keeps its records in memory.
type registrar struct {
	courses []course

	mu          sync.Mutex
	enrollments []enrollment
}

func newRegistrar() *registrar {
	return &registrar{
		courses: []course{
			{ID: "CS101", Title: "Programming"},
			{ID: "CS240", Title: "Databases"},
			{ID: "MA110", Title: "Linear algebra"},
		},
		enrollments: []enrollment{
			{StudentID: "s1001", CourseID: "CS101"},
			{StudentID: "s1002", CourseID: "CS101"},
			{StudentID: "s1002", CourseID: "MA110"},
			{StudentID: "s1003", CourseID: "CS240"},
		},
	}
}

func (r *registrar) searchCourses(in searchRequest) (courseList, error) {
	return courseList{Courses: slices.DeleteFunc(slices.Clone(r.courses), func(c course) bool {
		return !strings.Contains(strings.ToLower(c.ID+" "+c.Title), strings.ToLower(in.Query))
	})}, nil
}

func (r *registrar) getEnrollments(in studentRef) (enrollmentList, error) {
	return r.listEnrollmentsExcept(func(e enrollment) bool { return e.StudentID != in.StudentID }), nil
}

func (r *registrar) getRoster(in courseRef) (enrollmentList, error) {
	return r.listEnrollmentsExcept(func(e enrollment) bool { return e.CourseID != in.CourseID }), nil
}

func (r *registrar) listEnrollmentsExcept(isExcluded func(enrollment) bool) enrollmentList {
	r.mu.Lock()
	defer r.mu.Unlock()
	return enrollmentList{Enrollments: slices.DeleteFunc(slices.Clone(r.enrollments), isExcluded)}
}

func (r *registrar) cancelEnrollment(in enrollment) (cancellation, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.enrollments, in)
	if i < 0 {
		return cancellation{}, fmt.Errorf("%s is not enrolled in %s", in.StudentID, in.CourseID)
	}
	r.enrollments = slices.Delete(r.enrollments, i, i+1)
	return cancellation{Cancelled: in}, nil
}
