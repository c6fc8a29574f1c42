title: Conformal Prediction Meets Bayesian Deep Learning
author: the book's authors
copyright: "2026"

only_build_toc_files: true
exclude_patterns:
  - .*
  - _build
  - benchmarks
  - course
  - notebooks/*.py  # the sources; their .ipynb twins are built
  - runs
  - src
  - tests
  - tools

execute:
  execute_notebooks: force
  timeout: 600

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

sphinx:
  recursive_update: true
  config:
    # Listed to leave out sphinx_thebe, whose script throws an error on notebook pages.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx-mathjax-offline  # serves MathJax from the site
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
    html_context: { default_mode: auto }
    html_css_files: [book.css]
    html_static_path: [book/_static]
    html_theme_options: { navbar_persistent: [] }  # the sidebar already has a search box
    myst_heading_anchors: 2
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
    nb_output_stderr: warn
