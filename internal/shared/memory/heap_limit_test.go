package memory

import (
	"math"
	"runtime/debug"
	"testing"
)

func TestHeapLimitFollowsContainerLimit(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	for env, expected := range map[[2]string]int64{
		{"1073741824", ""}: 768 << 20, {"", ""}: math.MaxInt64, {"0", ""}: math.MaxInt64,
		{"1073741824", "900MiB"}: math.MaxInt64,
	} {
		t.Setenv(Env, env[0])
		t.Setenv("GOMEMLIMIT", env[1])
		SetHeapLimitFromEnv()
		if actual := debug.SetMemoryLimit(math.MaxInt64); actual != expected {
			t.Errorf("with %q the limit is %d, expected %d", env, actual, expected)
		}
	}
}
