"""Configs, workdirs, and the stages that the commands run."""
