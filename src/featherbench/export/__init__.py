"""From a trained run to the files that ship: conversion, checks, timing, bundles and kits."""
