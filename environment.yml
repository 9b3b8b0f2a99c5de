# From the repository's root: conda env create -f environment.yml && conda activate benign-leakage
name: benign-leakage
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11.4
  - pytorch>=2.11
  - torchvision
  - timm>=1
  - cloudpickle
  - filelock
  - huggingface_hub
  - ipykernel>=6.30
  - ipywidgets>=8
  - jinja2
  - jupyterlab>=4
  - latex2mathml
  - loky
  - matplotlib-base>=3.9
  - nbconvert
  - numpy>=2
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=10.1
  - platformdirs
  - pooch
  - psutil
  - requests
  - safetensors
  - scikit-learn
  - scipy
  - seaborn>=0.13.2
  - tqdm
  - pip
  - pip:
      - --editable .
