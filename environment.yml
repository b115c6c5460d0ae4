name: loopcalc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - ipykernel>=6.29.4
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - matplotlib-base>=3.10
  - nbconvert-core>=7.16.5
  - numpy>=2.0
  - pandas>=2.2.2
  - papermill>=2.6
  - pydantic>=2.10
  - python-duckdb>=1.5
  - rich>=13.9
  - scipy>=1.15
  - typer>=0.19
  - voila>=0.5.8
  - pip
  # loopcalc itself, with genai-prices and its other small dependencies.
  - pip:
      - -e .
