import cputune as ct

result = ct.sweep(ct.gemm(4, 512, 512), threads=[1, 2], packed=[False, True], budget=20)
