# CAD Figure 6: 80% of the picture features enter the Contextual block.
base: ../cad.yaml
network: {contextual-share: 0.8}
