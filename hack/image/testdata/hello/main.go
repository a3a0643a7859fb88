// Command hello is a program with no imports, which builds quickly for any architecture.
package main

func main() { println("hello") }
