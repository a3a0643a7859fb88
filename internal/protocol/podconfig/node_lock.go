package podconfig

import (
	"fmt"
	"strconv"
	"strings"
)

// CommandVerify makes remit-proxy the init container of a pod that the CNI plugin locks. It does what CommandPin
// does, and fails unless the lock is installed.
const CommandVerify = "verify"

// AnnotationLock is the pod annotation that makes the CNI plugin install the egress lock. Its value is a SidecarOwner.
const AnnotationLock = "toolremit.dev/lock"

// SidecarOwner is the user and the group by which the egress lock recognizes the sidecar.
type SidecarOwner struct{ User, Group uint32 }

// String returns USER:GROUP.
func (o SidecarOwner) String() string { return fmt.Sprintf("%d:%d", o.User, o.Group) }

// ParseSidecarOwner parses USER:GROUP. Neither may be root.
func ParseSidecarOwner(text string) (SidecarOwner, error) {
	userText, groupText, _ := strings.Cut(text, ":")
	user, userErr := strconv.ParseUint(userText, 10, 31)
	group, groupErr := strconv.ParseUint(groupText, 10, 31)
	if userErr != nil || groupErr != nil || user == 0 || group == 0 {
		return SidecarOwner{}, fmt.Errorf("annotation %s: %.40q is not USER:GROUP with IDs above 0",
			AnnotationLock, text)
	}
	return SidecarOwner{User: uint32(user), Group: uint32(group)}, nil
}
