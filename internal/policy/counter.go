package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// An amount is a fixed-point number, in millionths, so that sums are exact.
const (
	amountScale = 1_000_000
	// maxBudget bounds a limit's tokens and maximum.
	maxBudget = 1_000_000_000_000
	// MaxCapacity bounds Counter.GetCapacity, so that a count plus a cost cannot overflow.
	MaxCapacity = maxBudget * amountScale
)

// Counter is one limit, as it applies to one call. One of Calls, Tokens and Maximum is set.
type Counter struct {
	// Key is opaque and short, and is unique within the agent. It does not depend on the capacity or on the
	// limit's position, so that counts survive an edit.
	Key string `json:"key"`
	// IsShared is set if all agents of the namespace have one count under Key.
	IsShared bool `json:"shared,omitzero"`
	Calls    int  `json:"calls"`
	Tokens   int  `json:"tokens,omitzero"`
	// Maximum bounds the sum of Amount, which is the call's value of Expression. Both are in millionths.
	Maximum    int    `json:"maximum,omitzero"`
	Amount     int    `json:"amount,omitzero"`
	Expression string `json:"expression,omitzero"`
	// Window is zero for the life of the session.
	Window time.Duration `json:"window"`
	// Per describes the limit for the model, such as "per session".
	Per string `json:"per"`
}

// GetCapacity returns the highest count that the limit allows.
func (c Counter) GetCapacity() int { return max(c.Calls, c.Tokens, c.Maximum) }

// GetCost returns what admitting the call adds to the count. Tokens are added only once they are known.
func (c Counter) GetCost() int {
	if c.Tokens > 0 || c.Maximum > 0 {
		return c.Amount
	}
	return 1
}

// IsUnsatisfiable reports whether the call exceeds the limit even if nothing else is counted.
func (c Counter) IsUnsatisfiable() bool { return c.GetCost() > c.GetCapacity() }

// FormatCapacity describes the capacity, as in "5 calls", "1000 tokens" or "99.5 of args.price".
func (c Counter) FormatCapacity() string {
	switch {
	case c.Maximum > 0:
		return FormatAmount(c.Maximum) + " of " + c.Expression
	case c.Tokens == 1:
		return "1 token"
	case c.Tokens > 0:
		return strconv.Itoa(c.Tokens) + " tokens"
	case c.Calls == 1:
		return "1 call"
	}
	return strconv.Itoa(c.Calls) + " calls"
}

// FormatAmount returns an amount in millionths as a decimal number.
func FormatAmount(amount int) string {
	text := fmt.Sprintf("%d.%06d", amount/amountScale, amount%amountScale)
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}

var errInvalidAmount = errors.New("the amount is negative or is not a number")

// ParseAmount converts a json.Number to millionths. It rounds up, and returns at most MaxCapacity+1.
func ParseAmount(value any) (amount int, isExact bool, err error) {
	number, _ := value.(json.Number)
	exact, ok := new(big.Rat).SetString(string(number))
	if !ok || exact.Sign() < 0 {
		return 0, false, errInvalidAmount
	}
	exact.Mul(exact, big.NewRat(amountScale, 1))
	if exact.Cmp(big.NewRat(MaxCapacity, 1)) > 0 {
		return MaxCapacity + 1, false, nil
	}
	amount = int(new(big.Int).Quo(exact.Num(), exact.Denom()).Int64())
	if !exact.IsInt() {
		amount++
	}
	return amount, exact.IsInt(), nil
}
