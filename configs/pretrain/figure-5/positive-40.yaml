# CAD Figure 5: 40% positive pairs.
base: ../cad.yaml
positive-share: 0.4
