//go:build integration

package egress

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
)

const (
	insideVariable = "TEST_IN_NETWORK_NAMESPACE"
	sidecarGroup   = 12345
)

// runInNetworkNamespace runs the test again in a new network namespace with no external route, and reports
// whether this is that run. The e2e suite covers the rest of the lock, on real pods.
func runInNetworkNamespace(t *testing.T) bool {
	if os.Getenv(insideVariable) == "" {
		if os.Getuid() != 0 {
			t.Skip("making a network namespace needs root")
		}
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), insideVariable+"=1")
		child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return false
	}
	for _, command := range []string{"link set lo up", "link add v0 type veth peer name v1", "link set v0 up",
		"link set v1 up",
		"address add 192.0.2.1/24 dev v0", "address add 2001:db8::1/64 dev v0 nodad"} {
		if output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v\n%s", command, err, output)
		}
	}
	return true
}

func canSendUDP(t *testing.T, address string) bool {
	conn := testutil.Must(net.Dial("udp", address))(t)
	defer conn.Close()
	_, err := conn.Write([]byte("x"))
	return err == nil
}

func TestLockExemptsOnlySidecarUserAndGroup(t *testing.T) {
	if !runInNetworkNamespace(t) {
		return
	}
	lockAndCountRules(t)
	// A socket belongs to its thread's file system user. The thread ends with the test.
	runtime.LockOSThread()
	for _, owner := range [][2]int{
		{podconfig.SidecarUID, sidecarGroup}, {podconfig.SidecarUID, podconfig.SidecarUID}, {podconfig.SidecarUID, 0},
		{1000, sidecarGroup},
	} {
		testutil.RequireNoError(t, errors.Join(unix.Setfsuid(owner[0]), unix.Setfsgid(owner[1])))
		if actual := canSendUDP(t, "192.0.2.2:9"); actual != (owner == [2]int{podconfig.SidecarUID, sidecarGroup}) {
			t.Errorf("canSendUDP for user and group %v returned %t, expected %t", owner, actual, !actual)
		}
	}
}

func TestLockIsIdempotent(t *testing.T) {
	if !runInNetworkNamespace(t) {
		return
	}
	if !canSendUDP(t, "192.0.2.2:9") || !canSendUDP(t, "[2001:db8::2]:9") {
		t.Fatal("sending UDP failed before the lock was installed, expected success")
	}
	if first, second := lockAndCountRules(t), lockAndCountRules(t); first == 0 || first != second {
		t.Errorf("the first run left %d rules, and the second %d, expected equal nonzero counts", first, second)
	}

	listener := testutil.Must(net.ListenTCP("tcp", &net.TCPAddr{Port: 7366}))(t)
	for _, address := range []string{"192.0.2.2:9", "[2001:db8::2]:9"} {
		if canSendUDP(t, address) {
			t.Errorf("sending UDP to %s succeeded, expected the packet to be blocked", address)
		}
		testutil.Must(net.DialTimeout("tcp", address, time.Minute))(t)
		conn := testutil.Must(listener.AcceptTCP())(t)
		if actual, err := getOriginalDestination(conn); err != nil || actual.String() != address {
			t.Errorf("a connection to %s arrives as %s, %v, expected the original address", address, actual, err)
		}
	}
}

func TestPodCannotReplyToAPacketThatItSentItself(t *testing.T) {
	if !runInNetworkNamespace(t) {
		return
	}
	lockAndCountRules(t)
	own := testutil.Must(net.ListenPacket("udp", "[2001:db8::1]:0"))(t)
	// Over IPv6, sending from another host's address needs no capability.
	anyAddress := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		_ = raw.Control(func(fd uintptr) {
			err = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1)
		})
		return err
	}}
	other := testutil.Must(anyAddress.ListenPacket(t.Context(), "udp", "[2001:db8::2]:9000"))(t)
	testutil.Must(other.WriteTo([]byte("x"), own.LocalAddr()))(t)
	if _, err := own.WriteTo([]byte("x"), other.LocalAddr()); err == nil {
		t.Error("sending the UDP reply succeeded, expected the packet to be blocked")
	}
}

func lockAndCountRules(t *testing.T) (count int) {
	testutil.RequireNoError(t, InstallLock(podconfig.SidecarUID, sidecarGroup))
	conn := &nftables.Conn{}
	chains := testutil.Must(conn.ListChains())(t)
	for _, chain := range chains {
		rules := testutil.Must(conn.GetRules(chain.Table, chain))(t)
		count += len(rules)
	}
	return count
}
