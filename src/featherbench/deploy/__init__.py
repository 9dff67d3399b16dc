"""Models as they ship: conversion, int8, bundles, kits and prediction."""
