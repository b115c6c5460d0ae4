name: loopcalc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.15
  - pip
  # The libraries come from pip, since conda-forge has new releases later.
  - pip:
      - -e .
