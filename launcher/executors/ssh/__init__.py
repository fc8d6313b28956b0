"""Run jobs on machines that have no scheduler, through the OpenSSH client."""
