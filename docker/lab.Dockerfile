# Jupyter, the notebooks and the command. `gaplab init --docker DIR` writes the folder to build it in.
ARG GAPLAB_BASE_IMAGE=debian:12-slim
FROM ${GAPLAB_BASE_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openssh-client python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY *.whl /tmp/
RUN python3 -m venv /opt/gaplab \
    && /opt/gaplab/bin/pip install --no-cache-dir --no-compile /tmp/*.whl jupyterlab jupytext \
    && useradd --create-home lab \
    && cp -r /opt/gaplab/lib/python3*/site-packages/gaplab/analysis/notebooks /home/lab/ \
    && chown -R lab /home/lab
ENV PATH=/opt/gaplab/bin:$PATH
USER lab
WORKDIR /home/lab
# Jupyter makes a token and prints it. Compose publishes the port on localhost only.
CMD ["jupyter", "lab", "--no-browser", "--ip=0.0.0.0", "--port=8888"]
