// Package status tests what remit status and an AgentRole's status report while parts of the system fail.
package status
