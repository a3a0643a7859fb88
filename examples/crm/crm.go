package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

type lead struct {
	ID       string   `json:"id"`
	Email    string   `json:"email"`
	AgeDays  int      `json:"age_days"`
	Score    int      `json:"score"`
	Activity []string `json:"activity,omitempty"`
}

type siteRef struct {
	SiteID string `json:"site_id"`
}

type leadRef struct {
	siteRef
	LeadID string `json:"lead_id"`
}

type countRequest struct {
	siteRef
	Days int `json:"days"`
}

type searchRequest struct {
	siteRef
	Query string `json:"query"`
}

type scoreRequest struct {
	leadRef
	Score int `json:"score"`
}

type emailRequest struct {
	leadRef
	Subject string `json:"subject"`
	Body    string `json:"body"`
}

type meetingRequest struct {
	leadRef
	Time string `json:"time"`
}

// crm keeps each site's records in memory. Emails and meetings are only appended to a lead's activity.
type crm struct {
	articles map[string][]string

	mu    sync.Mutex
	leads map[string][]lead
}

func newCRM() *crm {
	return &crm{
		articles: map[string][]string{
			"site-1": {"Refunds take five days.", "Annual plans get two months free."},
			"site-2": {"Refunds need a manager's consent."},
		},
		leads: map[string][]lead{
			"site-1": {
				{ID: "lead-1", Email: "lead-1@example.com", AgeDays: 3},
				{ID: "lead-2", Email: "lead-2@example.com", AgeDays: 40},
			},
			"site-2": {{ID: "lead-3", Email: "lead-3@example.com", AgeDays: 1}},
		},
	}
}

func (c *crm) getSiteLeads(site siteRef) []lead {
	c.mu.Lock()
	defer c.mu.Unlock()
	return append([]lead{}, c.leads[site.SiteID]...)
}

func (c *crm) listLeads(in siteRef) (map[string][]lead, error) {
	return map[string][]lead{"leads": c.getSiteLeads(in)}, nil
}

func (c *crm) countLeads(in countRequest) (map[string]int, error) {
	recent := slices.DeleteFunc(c.getSiteLeads(in.siteRef), func(l lead) bool { return l.AgeDays > in.Days })
	return map[string]int{"count": len(recent)}, nil
}

func (c *crm) searchArticles(in searchRequest) (map[string][]string, error) {
	found := slices.DeleteFunc(append([]string{}, c.articles[in.SiteID]...), func(article string) bool {
		return !strings.Contains(strings.ToLower(article), strings.ToLower(in.Query))
	})
	return map[string][]string{"articles": found}, nil
}

func (c *crm) getLead(in leadRef) (lead, error) {
	return c.updateLead(in, func(*lead) {})
}

func (c *crm) scoreLead(in scoreRequest) (lead, error) {
	return c.updateLead(in.leadRef, func(l *lead) { l.Score = in.Score })
}

func (c *crm) sendEmail(in emailRequest) (lead, error) {
	return c.updateLead(in.leadRef, func(l *lead) {
		l.Activity = append(l.Activity, "email: "+in.Subject+": "+in.Body)
	})
}

func (c *crm) scheduleMeeting(in meetingRequest) (lead, error) {
	return c.updateLead(in.leadRef, func(l *lead) { l.Activity = append(l.Activity, "meeting: "+in.Time) })
}

func (c *crm) updateLead(ref leadRef, mutate func(*lead)) (lead, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	leads := c.leads[ref.SiteID]
	i := slices.IndexFunc(leads, func(l lead) bool { return l.ID == ref.LeadID })
	if i < 0 {
		return lead{}, fmt.Errorf("%s has no lead %s", ref.SiteID, ref.LeadID)
	}
	mutate(&leads[i])
	return leads[i], nil
}
