package policy

import (
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"

	"toolremit.dev/toolremit/internal/policy/internal/keypath"
)

// findArgumentShapes finds the keys that an expression reads from args. The first shape has the keys whose
// path is known. The second has those read from computed values, which may be at any path.
func findArgumentShapes(root ast.Expr) []*keypath.Shape {
	t := argumentTracer{computedShape: &keypath.Shape{}, iteratedMaps: map[string]*keypath.Shape{}}
	t.computedShape.Members = []*keypath.Shape{t.computedShape}
	args := &keypath.Shape{}
	t.scope = map[string]*keypath.Shape{varArgs: args, "." + varArgs: args}
	t.traceExpression(root)
	if t.computedShape.Keys.Len() == 0 {
		return []*keypath.Shape{args}
	}
	return []*keypath.Shape{args, t.computedShape}
}

type argumentTracer struct {
	computedShape *keypath.Shape
	// scope has the shape of each variable that has part of the arguments, and iteratedMaps that of the
	// map over whose keys a variable may iterate.
	scope, iteratedMaps map[string]*keypath.Shape
}

// traceExpression returns the shape of an expression's value, or nil if it has nothing from the arguments.
func (t *argumentTracer) traceExpression(node ast.Expr) *keypath.Shape {
	switch node.Kind() {
	case ast.IdentKind:
		return t.scope[node.AsIdent()]
	case ast.SelectKind:
		return t.addKey(t.traceExpression(node.AsSelect().Operand()), node.AsSelect().FieldName())
	case ast.CallKind:
		return t.traceCall(node.AsCall())
	case ast.ListKind:
		return t.traceComputedValue(node.AsList().Elements()...)
	case ast.MapKind:
		var parts []ast.Expr
		for _, entry := range node.AsMap().Entries() {
			parts = append(parts, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
		return t.traceComputedValue(parts...)
	case ast.ComprehensionKind:
		return t.traceLoop(node.AsComprehension())
	}
	return nil
}

func (t *argumentTracer) addKey(parent *keypath.Shape, name string) *keypath.Shape {
	if parent == nil {
		return nil
	}
	if parent == t.computedShape {
		parent.AddKey(name)
		return parent
	}
	inner := &keypath.Shape{}
	parent.AddKey(name, inner)
	return inner
}

func (t *argumentTracer) addMember(parent *keypath.Shape) *keypath.Shape {
	if parent == nil || parent == t.computedShape {
		return parent
	}
	inner := &keypath.Shape{}
	parent.Members = append(parent.Members, inner)
	return inner
}

func (t *argumentTracer) traceComputedValue(parts ...ast.Expr) (result *keypath.Shape) {
	for _, part := range parts {
		if t.traceExpression(part) != nil {
			result = t.computedShape
		}
	}
	return result
}

func (t *argumentTracer) traceCall(call ast.CallExpr) *keypath.Shape {
	args := call.Args()
	switch call.FunctionName() {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		if names := listStringLiterals(args[1]); len(names) == 1 {
			return t.addKey(t.traceExpression(args[0]), names[0])
		}
		t.traceExpression(args[1])
		return t.addMember(t.traceExpression(args[0]))
	case operators.In, operators.Equals, operators.NotEquals:
		for i, operand := range args {
			owner := t.traceExpression(operand)
			if keyed := t.iteratedMaps[operand.AsIdent()]; keyed != nil {
				owner = keyed
			} else if call.FunctionName() != operators.In || i == 0 {
				continue
			}
			for _, name := range listStringLiterals(args[1-i]) {
				t.addKey(owner, name)
			}
		}
		return nil
	}
	if call.IsMemberFunction() {
		args = append([]ast.Expr{call.Target()}, args...)
	}
	return t.traceComputedValue(args...)
}

func (t *argumentTracer) traceLoop(loop ast.ComprehensionExpr) *keypath.Shape {
	iterated := t.traceExpression(loop.IterRange())
	member := t.addMember(iterated)
	start := t.traceComputedValue(loop.AccuInit())
	setVariable := func(variables map[string]*keypath.Shape, name string, value *keypath.Shape) func() {
		before := variables[name]
		variables[name] = value
		return func() { variables[name] = before }
	}
	defer setVariable(t.scope, loop.IterVar(), member)()
	defer setVariable(t.iteratedMaps, loop.IterVar(), iterated)()
	defer setVariable(t.scope, loop.AccuVar(), start)()
	if loop.HasIterVar2() {
		defer setVariable(t.scope, loop.IterVar2(), member)()
	}
	return t.traceComputedValue(loop.LoopCondition(), loop.LoopStep(), loop.Result())
}

// listStringLiterals returns the text of a string literal, or of those in a list.
func listStringLiterals(node ast.Expr) (texts []string) {
	if text, ok := node.AsLiteral().(types.String); ok {
		return []string{string(text)}
	}
	for _, element := range node.AsList().Elements() {
		texts = append(texts, listStringLiterals(element)...)
	}
	return texts
}
