"""From a graph to a plan: shapes, blocks, stages, programs and the memory plan."""
