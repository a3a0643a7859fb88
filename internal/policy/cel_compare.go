package policy

import (
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// newStrictComparisonOption makes it an error to compare values of different types with ==, != or in. CEL treats
// them as unequal, so args.channel != 'private' would allow ["private"], which many tools treat as 'private'.
func newStrictComparisonOption(tree *ast.AST) cel.ProgramOption {
	var unchecked []int64
	ast.PreOrderVisit(tree.Expr(), ast.NewExprVisitor(func(node ast.Expr) {
		call := node.AsCall()
		name := call.FunctionName()
		isComparison := name == operators.Equals || name == operators.NotEquals || name == operators.In
		isDynamicOperand := func(operand ast.Expr) bool { return isDynamic(tree.GetType(operand.ID())) }
		if isComparison && slices.ContainsFunc(call.Args(), isDynamicOperand) {
			unchecked = append(unchecked, node.ID())
		}
	}))
	return cel.CustomDecoratorV2(func(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		if call, ok := node.(interpreter.InterpretableCall); ok && slices.Contains(unchecked, node.ID()) {
			return &strictComparison{
				call:     call,
				operator: call.Function(),
				left:     call.Args()[0],
				right:    call.Args()[1],
			}, nil
		}
		return node, nil
	})
}

// isDynamic reports whether t, or the item type of a list t, is known only at run time.
func isDynamic(t *types.Type) bool {
	return t.Kind() == types.DynKind || t.Kind() == types.ListKind && isDynamic(t.Parameters()[0])
}

// strictComparison replaces call. It does not implement InterpretableCall, or the optimizer would replace it again.
type strictComparison struct {
	call        interpreter.InterpretableCall
	operator    string
	left, right interpreter.InterpretableV2
}

func (c *strictComparison) ID() int64 { return c.call.ID() }

func (c *strictComparison) Eval(in interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(in, c.Exec)
}

func (c *strictComparison) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	left := c.left.Exec(frame)
	if types.IsError(left) {
		return left
	}
	right := c.right.Exec(frame)
	if types.IsError(right) {
		return right
	}
	result := c.compare(left, right)
	if costs := frame.CostTracker(); costs != nil {
		call := c.call
		if _, isList := right.(traits.Lister); isList && c.operator == operators.In {
			call = listSearch{call}
		}
		costs.EvalBinary(frame, c.ID(), call, left, right, result)
	}
	return result
}

// listSearch makes the cost of "in" the length of its list. For a dynamic type, CEL would count 1.
type listSearch struct{ interpreter.InterpretableCall }

func (listSearch) OverloadID() string { return overloads.InList }

func (c *strictComparison) compare(left, right ref.Val) ref.Val {
	if c.operator == operators.In {
		return checkMembership(right, left)
	}
	if !areComparable(left, right) {
		return types.NewErr("a value of type %s is compared with one of type %s", left.Type().TypeName(),
			right.Type().TypeName())
	}
	return types.Bool((types.Equal(left, right) == types.True) == (c.operator == operators.Equals))
}

// checkMembership is false only if the container is empty, or has something that the value can be compared with.
func checkMembership(container, value ref.Val) ref.Val {
	members, ok := container.(interface {
		traits.Container
		traits.Iterable
		traits.Sizer
	})
	if !ok {
		return types.NewErr("in needs a list or a map, not a value of type %s", container.Type().TypeName())
	}
	if found := members.Contains(value); found != types.False || members.Size() == types.IntZero {
		return found
	}
	// Only one key of a map is examined, because the cost of a lookup does not cover iterating over all keys.
	_, isMap := container.(traits.Mapper)
	for it := members.Iterator(); it.HasNext() == types.True; {
		if areComparable(value, it.Next()) {
			return types.False
		}
		if isMap {
			break
		}
	}
	return types.NewErr("a value of type %s is looked for among values of other types", value.Type().TypeName())
}

// areComparable reports whether a and b have the same type, are both numbers, or include null, which conditions use
// to test whether a value is present.
func areComparable(a, b ref.Val) bool {
	x := a.Type()
	y := b.Type()
	return x == y || x == types.NullType || y == types.NullType || isNumber(x) && isNumber(y)
}

func isNumber(t ref.Type) bool {
	return t == types.IntType || t == types.UintType || t == types.DoubleType
}
