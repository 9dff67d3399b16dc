# ORT is a folder with ONNX Runtime's include/ and lib/, such as a conda environment.
ORT ?= ort

classify: classify.cpp
	$(CXX) -std=c++17 -O2 $< -o $@ -I$(ORT)/include -I$(ORT)/include/onnxruntime \
		-I$(ORT)/include/onnxruntime/core/session -L$(ORT)/lib -Wl,-rpath,$(abspath $(ORT))/lib -lonnxruntime
