format: jb-book
root: book/welcome
parts:
  - caption: Chapters
    chapters:
      - file: notebooks/09_when_conformalising_hurts.ipynb
      - file: notebooks/10_cifar10_c.ipynb
  - caption: Manual
    chapters:
      - file: book/install
      - file: book/command-line
      - file: book/python
      - file: book/data
      - file: book/scales
      - file: book/gpus-and-clusters
      - file: book/speed
      - file: book/run-folders
      - file: book/architecture
