"""What a step does, as data. A new action joins `AnyAction`, so that saved plans and the root process can read it."""

from cudafix.actions.alternatives import ChangeAlternative
from cudafix.actions.base import Manual
from cudafix.actions.building import BuildPackage
from cudafix.actions.caffe import CaffeAction
from cudafix.actions.driver import DriverAction
from cudafix.actions.environments import CreateVenv, ExtendActivation, RemoveEnvironment
from cudafix.actions.files import RemoveFile, SetLink, WriteText
from cudafix.actions.marks import KeepInDnf, MarkPackages
from cudafix.actions.nvidia import NvidiaAction
from cudafix.actions.packages import CondaPackages, PythonPackages, RestorePackages, SystemPackages
from cudafix.actions.projects import SyncProject
from cudafix.actions.system import RefreshCache, SelectAlternative
from cudafix.actions.variables import ChangeVariables
from cudafix.actions.windows import WindowsAction

AnyAction = (
    Manual
    | SetLink
    | RemoveFile
    | WriteText
    | RefreshCache
    | SelectAlternative
    | ChangeAlternative
    | MarkPackages
    | KeepInDnf
    | ChangeVariables
    | PythonPackages
    | BuildPackage
    | CaffeAction
    | CondaPackages
    | SystemPackages
    | SyncProject
    | RestorePackages
    | CreateVenv
    | ExtendActivation
    | RemoveEnvironment
    | DriverAction
    | NvidiaAction
    | WindowsAction
)
