site_name: balancekit
site_description: Covariate balancing for causal inference
theme:
  name: readthedocs
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Overview: index.md
  - Guide:
      - tutorial.md
      - choosing.md
      - formulas.md
      - arms-strata-targets.md
      - effects.md
      - reporting.md
      - scale.md
      - from-r.md
  - Methods:
      - methods/svm.md
      - methods/integer-svm.md
      - methods/cardinality.md
      - methods/kernel-methods.md
      - methods/ipw.md
      - methods/entropy-cbps-sbw.md
  - Reference:
      - reference.md
      - plugins.md
      - simulations.md
      - benchmarks.md
