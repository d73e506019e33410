// The cuBLAS entry points. The includer defines CUBLAS_ENTRY(symbol, signature, type, has 64-bit indices).
// The legacy names without _v2, such as cublasScopy, take no handle and return nothing: they are left alone.

#define BOTH(name, signature, type)                             \
  CUBLAS_ENTRY(cublas##name, signature, DataType::type, false); \
  CUBLAS_ENTRY(cublas##name##_64, signature, DataType::type, true)
#define ONE(name, shape, type) BOTH(name, routine::shape, type)
#define EX(name, shape) ONE(name, shape, unknown)
#define REAL(name, shape) ONE(S##name, shape, r32); ONE(D##name, shape, r64)
#define COMPLEX(name, shape) ONE(C##name, shape, c32); ONE(Z##name, shape, c64)
#define ALL(name, shape) REAL(name, shape); COMPLEX(name, shape)
// Without a _64 form.
#define NARROW(name, shape, type) CUBLAS_ENTRY(cublas##name, routine::shape, DataType::type, false)
#define NARROW_REAL(name, shape) NARROW(S##name, shape, r32); NARROW(D##name, shape, r64)
#define NARROW_ALL(name, shape) NARROW_REAL(name, shape); NARROW(C##name, shape, c32); NARROW(Z##name, shape, c64)
#define NORM(name) REAL(name, norm); ONE(Sc##name, norm, c32); ONE(Dz##name, norm, c64)
#define FIND(name) ONE(Is##name, find, r32); ONE(Id##name, find, r64); ONE(Ic##name, find, c32); ONE(Iz##name, find, c64)
#define MOVE(name, upload, vector)                      \
  BOTH(name, (kMove<upload, vector, false>), unknown); \
  BOTH(name##Async, (kMove<upload, vector, true>), unknown)

// Level 1
ALL(copy_v2, copy);
ALL(swap_v2, swap);
ALL(axpy_v2, axpy);
ALL(scal_v2, scal);
ONE(Csscal_v2, rscal, c32);
ONE(Zdscal_v2, rscal, c64);
REAL(dot_v2, dot);
COMPLEX(dotu_v2, dot);
COMPLEX(dotc_v2, dot);
NORM(nrm2_v2);
NORM(asum_v2);
FIND(amax_v2);
FIND(amin_v2);
ALL(rot_v2, rot);
ONE(Csrot_v2, rrot, c32);
ONE(Zdrot_v2, rrot, c64);
REAL(rotm_v2, rotm);
NARROW_ALL(rotg_v2, rotg);
NARROW_REAL(rotmg_v2, rotmg);
EX(CopyEx, copyEx);
EX(SwapEx, swapEx);
EX(AxpyEx, axpyEx);
EX(ScalEx, scalEx);
EX(DotEx, dotEx);
EX(DotcEx, dotEx);
EX(Nrm2Ex, normEx);
EX(AsumEx, normEx);
EX(IamaxEx, findEx);
EX(IaminEx, findEx);
EX(RotEx, rotEx);
EX(RotmEx, rotmEx);
NARROW(RotgEx, rotgEx, unknown);
NARROW(RotmgEx, rotmgEx, unknown);

// Level 2
ALL(gemv_v2, gemv);
ALL(gemvStridedBatched, gemvStrided);
ONE(HSHgemvStridedBatched, gemvStridedH, r16);
ONE(TSTgemvStridedBatched, gemvStridedH, r16b);
ONE(HSSgemvStridedBatched, gemvStridedS, r16);
ONE(TSSgemvStridedBatched, gemvStridedS, r16b);
ALL(gemvBatched, gemvBatched);
ONE(HSHgemvBatched, gemvBatched, r32);
ONE(TSTgemvBatched, gemvBatched, r32);
ONE(HSSgemvBatched, gemvBatched, r32);
ONE(TSSgemvBatched, gemvBatched, r32);
ALL(gbmv_v2, gbmv);
ALL(symv_v2, symv);
COMPLEX(hemv_v2, symv);
REAL(sbmv_v2, sbmv);
COMPLEX(hbmv_v2, sbmv);
REAL(spmv_v2, spmv);
COMPLEX(hpmv_v2, spmv);
ALL(trmv_v2, trmv);
ALL(trsv_v2, trmv);
ALL(tbmv_v2, tbmv);
ALL(tbsv_v2, tbmv);
ALL(tpmv_v2, tpmv);
ALL(tpsv_v2, tpmv);
REAL(ger_v2, ger);
COMPLEX(geru_v2, ger);
COMPLEX(gerc_v2, ger);
ALL(syr_v2, syr);
COMPLEX(her_v2, her);
ALL(syr2_v2, syr2);
COMPLEX(her2_v2, syr2);
REAL(spr_v2, spr);
COMPLEX(hpr_v2, spr);
REAL(spr2_v2, spr2);
COMPLEX(hpr2_v2, spr2);

// Level 3
ALL(gemm_v2, gemm);
ONE(Hgemm, gemm, r16);
COMPLEX(gemm3m, gemm);
ONE(SgemmEx, gemmTyped, r32);
ONE(CgemmEx, gemmTyped, c32);
ONE(Cgemm3mEx, gemmTyped, c32);
EX(GemmEx, gemmEx);
ALL(gemmStridedBatched, gemmStrided);
ONE(HgemmStridedBatched, gemmStrided, r16);
ONE(Cgemm3mStridedBatched, gemmStrided, c32);
EX(GemmStridedBatchedEx, gemmStridedEx);
ALL(gemmBatched, gemmBatched);
ONE(HgemmBatched, gemmBatched, r16);
ONE(Cgemm3mBatched, gemmBatched, c32);
EX(GemmBatchedEx, gemmBatchedEx);
ALL(syrk_v2, syrk);
ONE(CsyrkEx, syrkEx, c32);
ONE(Csyrk3mEx, syrkEx, c32);
COMPLEX(herk_v2, herk);
ONE(CherkEx, herkEx, c32);
ONE(Cherk3mEx, herkEx, c32);
ALL(syr2k_v2, syr2k);
ALL(syrkx, syr2k);
COMPLEX(her2k_v2, her2k);
COMPLEX(herkx, her2k);
ALL(symm_v2, symm);
COMPLEX(hemm_v2, symm);
ALL(trmm_v2, trmm);
ALL(trsm_v2, trsm);
ALL(trsmBatched, trsmBatched);
ALL(geam, geam);
ALL(dgmm, dgmm);
NARROW_ALL(tpttr, tpttr);
NARROW_ALL(trttp, trttp);

MOVE(SetVector, true, true);
MOVE(GetVector, false, true);
MOVE(SetMatrix, true, false);
MOVE(GetMatrix, false, false);

#undef MOVE
#undef FIND
#undef NORM
#undef NARROW_ALL
#undef NARROW_REAL
#undef NARROW
#undef ALL
#undef COMPLEX
#undef REAL
#undef EX
#undef ONE
#undef BOTH
