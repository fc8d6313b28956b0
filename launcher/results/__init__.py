"""From the output files of done jobs to one table. The only user of pandas, which it loads on demand."""
