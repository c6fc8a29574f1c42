"""The scripts that make the results in src/helpers/shipped. Run one as `python -m studies.NAME`."""
