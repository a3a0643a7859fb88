package memory

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"testing/synctest"
	"time"
)

const mebibyte = 1 << 20

// newTestBudget has a capacity of 160 MiB.
func newTestBudget() *Budget { return NewBudget(192 * mebibyte) }

func newReservation(t *testing.T, budget *Budget, slot Slot, size int) *Reservation {
	t.Helper()
	ctx, reservation := budget.NewContext(t.Context())
	if err := reservation.Set(ctx, slot, size); err != nil {
		t.Fatalf("charging %d bytes: %v", size, err)
	}
	return reservation
}

// startCharge returns a channel that has the result of the charge unless that is waiting.
func startCharge(ctx context.Context, reservation *Reservation, slot Slot, size int) chan error {
	result := make(chan error, 1)
	go func() { result <- reservation.Set(ctx, slot, size) }()
	synctest.Wait()
	return result
}

func TestChargeWaitsUntilMemoryIsReleasedOrTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		first, second := newReservation(t, budget, Request, 150*mebibyte), newReservation(t, budget, Request, 0)
		if err := second.Set(t.Context(), Request, 20*mebibyte); !errors.Is(err, errContended) {
			t.Errorf("the charge returned %v, expected %v", err, errContended)
		}
		result := startCharge(t.Context(), second, Request, 20*mebibyte)
		first.Release()
		if err := <-result; err != nil || budget.GetUsedBytes() != 20*mebibyte {
			t.Errorf("the charge returned %v with %d bytes used, expected nil and 20 MiB", err, budget.GetUsedBytes())
		}
	})
}

func TestChargeOverTheCapacityIsDeniedWithoutWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result := startCharge(t.Context(), newReservation(t, newTestBudget(), Request, 0), Request, 170*mebibyte)
		const expected = "the proxy's memory limit is too low for this message " +
			"(it needs 171 MiB of a budget of 160 MiB; send less, or raise the limit)"
		if len(result) == 0 {
			t.Fatal("the charge is blocked, expected an immediate error")
		}
		if err := <-result; !errors.Is(err, ErrBudgetExceeded) || err.Error() != expected {
			t.Errorf("the charge returned %v, expected %s", err, expected)
		}
	})
}

func TestResponsesAndSmallCallsAreGrantedBeforeWaitingRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		running := newReservation(t, budget, Request, 80*mebibyte)
		newReservation(t, budget, Request, 60*mebibyte)
		ctx, cancel := context.WithCancel(t.Context())
		waiting := startCharge(ctx, newReservation(t, budget, Request, 0), Request, 10*mebibyte)
		response := startCharge(ctx, running, Response, 10*mebibyte)
		small := startCharge(ctx, newReservation(t, budget, Request, 0), Request, 64<<10)
		if len(waiting) != 0 || len(response) != 1 || len(small) != 1 {
			t.Errorf("results of the request, the response and the small call: %d, %d and %d, expected 0, 1 and 1",
				len(waiting), len(response), len(small))
		}
		cancel()
		if err := errors.Join(<-response, <-small); err != nil || !errors.Is(<-waiting, context.Canceled) {
			t.Errorf("the charges returned %v, expected nil, and cancellation of the waiting one", err)
		}
	})
}

func TestHoldersThatWaitForEachOtherDoNotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		first, second := newReservation(t, budget, Request, 70*mebibyte),
			newReservation(t, budget, Request, 70*mebibyte)
		firstResult := startCharge(t.Context(), first, Response, 80*mebibyte)
		secondResult := startCharge(t.Context(), second, Response, 80*mebibyte)
		if len(secondResult) == 0 || !errors.Is(<-secondResult, ErrBudgetExceeded) {
			t.Fatal("expected the second charge to be denied without waiting")
		}
		second.Release()
		if err := <-firstResult; err != nil {
			t.Errorf("the first charge returned %v, expected nil", err)
		}
	})
}

func TestConcurrentCallsAllFinishWithinTheCapacity(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			budget := newTestBudget()
			var calls sync.WaitGroup
			for index := range uint64(100) {
				calls.Go(func() {
					if err := simulateCall(t, budget, rand.New(rand.NewPCG(seed, index))); err != nil {
						t.Errorf("seed %d, call %d: %v", seed, index, err)
					}
				})
			}
			calls.Wait()
			if budget.used != (usage{}) || budget.priority != nil || budget.waitingBytes != 0 {
				t.Errorf("seed %d: %+v is used and %d bytes wait, expected none",
					seed, budget.used, budget.waitingBytes)
			}
		})
	}
}

// simulateCall has a small request, and a response of up to 32 MiB that arrives in chunks.
func simulateCall(t *testing.T, budget *Budget, random *rand.Rand) error {
	ctx, reservation := budget.NewContext(t.Context())
	defer reservation.Release()
	err := reservation.Set(ctx, Request, random.IntN(256<<10))
	size := (1 + random.IntN(32)) * mebibyte
	for received := mebibyte; received <= size && err == nil; received += mebibyte {
		time.Sleep(time.Duration(random.IntN(1000)) * time.Microsecond)
		err = reservation.SetResponseBuffer(ctx, received)
	}
	if err == nil {
		err = reservation.CommitResponse(ctx, 3*size)
	}
	if used := budget.GetUsedBytes(); used > 170*mebibyte {
		t.Errorf("%d bytes are used, expected at most 170 MiB", used)
	}
	time.Sleep(time.Millisecond)
	return err
}

func TestEstimateCountsValuesOutsideStrings(t *testing.T) {
	cost := Cost{Copies: 1, ValueBytes: 100, ObjectBytes: 10_000}
	for text, expected := range map[string]int{
		`"{[,,"`: 106, `"\\",[1]`: 308, `"\",{"`: 106, `[{"a":1},{"a":2}]`: 20_517, `"unterminated,`: 114,
	} {
		if estimate := cost.Estimate([]byte(text)); estimate != expected {
			t.Errorf("the estimate for %s is %d, expected %d", text, estimate, expected)
		}
	}
}

func TestReadRequestChargesForTheBodyUnlessItFails(t *testing.T) {
	data := bytes.Repeat([]byte("x"), 3*mebibyte)
	truncated := io.MultiReader(strings.NewReader("{}"), iotest.ErrReader(io.ErrUnexpectedEOF))
	for name, test := range map[string]struct {
		body          io.Reader
		limit         int
		expectedErr   error
		expectedBytes int64
	}{
		"known length":   {bytes.NewReader(data), len(data), nil, 6*mebibyte + 48<<10},
		"unknown length": {iotest.HalfReader(bytes.NewReader(data)), len(data), nil, 6*mebibyte + 48<<10},
		"over the limit": {iotest.HalfReader(bytes.NewReader(data)), len(data) - 1, ErrTooLarge, 0},
		"truncated":      {truncated, len(data), io.ErrUnexpectedEOF, 0},
	} {
		budget := newTestBudget()
		ctx, _ := budget.NewContext(t.Context())
		body, err := ReadRequest(
			httptest.NewRequestWithContext(ctx, http.MethodPost, "/", test.body), test.limit, TreeCost,
		)
		used := budget.GetUsedBytes()
		if !errors.Is(err, test.expectedErr) || used != test.expectedBytes || err == nil && !bytes.Equal(body, data) {
			t.Errorf("%s: read %d bytes with %v and a charge of %d, expected %v and %d",
				name, len(body), err, used, test.expectedErr, test.expectedBytes)
		}
	}
}

func TestReadCgroupLimit(t *testing.T) {
	for name, test := range map[string]struct {
		files    map[string]string
		expected int64
	}{
		"no cgroup":    {nil, 0},
		"v2 container": {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "4096\n"}, 4096},
		"v2 pod limit": {map[string]string{
			"proc/self/cgroup": "0::/pod/guard\n", "sys/fs/cgroup/pod/guard/memory.max": "max\n",
			"sys/fs/cgroup/pod/memory.max": "8192\n",
		}, 8192},
		"v1 container": {map[string]string{
			"proc/self/cgroup": "5:cpu:/pod\n4:memory:/pod\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "4096\n",
		}, 4096},
		"v1 unlimited": {map[string]string{
			"proc/self/cgroup": "4:memory:/\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, 0},
	} {
		root := fstest.MapFS{}
		for path, text := range test.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if limit := readCgroupLimit(root); limit != test.expected {
			t.Errorf("%s: the limit is %d, expected %d", name, limit, test.expected)
		}
	}
}
