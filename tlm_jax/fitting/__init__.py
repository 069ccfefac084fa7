"""`tlm fit`: the pipeline, sized to a task, a machine and a number of minutes."""
