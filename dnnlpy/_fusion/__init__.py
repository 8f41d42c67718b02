"""Records a function's operations as a graph, fuses it and runs it."""
