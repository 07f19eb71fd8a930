"""Reading and writing cluster, link, problem, plan and workload files."""
