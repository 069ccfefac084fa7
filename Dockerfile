# Serves a folder from `tlm export-onnx`, without JAX. docs/serving.md has the commands.
FROM python:3.12-slim

WORKDIR /src
COPY requirements-serve.txt .
RUN pip install --no-cache-dir -r requirements-serve.txt
COPY . .
RUN pip install --no-cache-dir --no-deps .

# Without this, onnxruntime sends usage reports to its maker.
ENV ORT_DISABLE_TELEMETRY=1
USER 65534:65534
WORKDIR /
EXPOSE 8000

# A published port cannot reach the container's loopback. `docker run -p` decides who can connect.
ENTRYPOINT ["tlm", "serve", "/model", "--host", "0.0.0.0"]
