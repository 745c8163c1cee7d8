"""Re-evaluation, ensembling and the choice of a model. Nothing here runs a job."""
