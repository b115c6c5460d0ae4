name: loopcalc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - ipykernel
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - matplotlib-base>=3.10
  - nbconvert-core
  - nbval
  - numpy>=2
  - pandas>=2.2
  - papermill>=2.6
  - pydantic>=2.9
  - python-duckdb>=1.5
  - rich
  - scipy>=1.15
  - typer
  - voila>=0.5.8
  - pip
  # loopcalc itself, with genai-prices and its other small dependencies.
  - pip:
      - -e .
