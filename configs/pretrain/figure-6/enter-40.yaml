# CAD Figure 6: 40% of the picture features enter the Contextual block.
base: ../cad.yaml
network: {contextual-share: 0.4}
